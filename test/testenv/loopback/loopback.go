// Package loopback allocates addresses in 127.0.0.0/8, so that servers can use their default ports and several test
// environments can run on one machine.
package loopback

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

const (
	// Second octets below firstRange are reserved for other programs.
	firstRange, rangeCount = 32, 220
	// claimPort is bound while a range is in use. The kernel releases it if the process exits.
	claimPort = 20000
)

// Range is a 127.N.0.0/16 that no other test environment uses.
type Range struct {
	secondOctet int
	claim       net.Listener

	mu       sync.Mutex
	ipByHost map[string]string
	lastPort int
}

// ClaimRange reserves a free range.
func ClaimRange() (*Range, error) {
	var err error
	for _, i := range rand.Perm(rangeCount) {
		r := &Range{secondOctet: firstRange + i, ipByHost: map[string]string{}, lastPort: claimPort}
		r.claim, err = net.Listen("tcp", FormatAddress(r.Gateway(), claimPort))
		if err == nil {
			return r, nil
		}
	}
	return nil, fmt.Errorf("claim a loopback range: %w", err)
}

// Release frees the range.
func (r *Range) Release() { _ = r.claim.Close() }

// Gateway returns the IP of the control plane, the proxies and the nodes.
func (r *Range) Gateway() string { return fmt.Sprintf("127.%d.0.1", r.secondOctet) }

// AllocatePort returns a free port on the gateway. It never returns a port twice.
func (r *Range) AllocatePort() (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.lastPort++; r.lastPort < 32768; r.lastPort++ {
		if l, err := Listen(FormatAddress(r.Gateway(), r.lastPort)); err == nil {
			return r.lastPort, l.Close()
		}
	}
	return 0, errors.New("no free port on " + r.Gateway())
}

// IP returns the address of a host, which stays the same across its pods.
func (r *Range) IP(namespace, host string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := namespace + "/" + host
	if _, ok := r.ipByHost[key]; !ok {
		i := len(r.ipByHost)
		r.ipByHost[key] = fmt.Sprintf("127.%d.%d.%d", r.secondOctet, 1+i/250, 1+i%250)
	}
	return r.ipByHost[key]
}

// FormatAddress joins an IP and a port.
func FormatAddress(ip string, port int) string { return net.JoinHostPort(ip, strconv.Itoa(port)) }
