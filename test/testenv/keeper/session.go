package keeper

import (
	"encoding/binary"
	"io"
	"net"
)

// Constants of the ZooKeeper protocol. A packet is its length followed by big-endian fields.
const (
	opGetData = 4
	opPing    = 11
	opClose   = -11

	errUnimplemented = -6
	errNoNode        = -101

	statSize             = 68
	passwordSize         = 16
	sessionTimeoutMillis = 30_000
	maxPacketSize        = 1 << 20
)

// serveConnection distinguishes a four-letter command from a session as Keeper does: four ASCII letters, read as a
// packet length, exceed maxPacketSize.
func (m *Member) serveConnection(conn net.Conn) {
	var head [4]byte
	if _, err := io.ReadFull(conn, head[:]); err != nil {
		return
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > maxPacketSize {
		_, _ = io.WriteString(conn, m.executeCommand(string(head[:]))) // the client may have disconnected
		return
	}
	if _, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
		return
	}
	if _, ok := m.readConfig(); !ok {
		return
	}
	// The fields are the protocol version, the timeout, the session id and the password.
	err := writePacket(conn,
		int32(0), int32(sessionTimeoutMillis), int64(1), int32(passwordSize), make([]byte, passwordSize))
	for err == nil {
		err = m.serveRequest(conn)
	}
}

// readConfig returns ok == false if the member is not serving. Every session request fails in that state.
func (m *Member) readConfig() (config string, ok bool) {
	defer m.ensemble.lock()()
	return m.ensemble.formatConfig(), m.isServing()
}

// serveRequest responds to one request. It returns an error when the session has ended.
func (m *Member) serveRequest(conn net.Conn) error {
	var header struct{ Size, XID, Op int32 }
	if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(conn, int64(min(header.Size, maxPacketSize))-8))
	if err != nil {
		return err
	}
	config, ok := m.readConfig()
	if !ok {
		return io.EOF
	}
	writeResponse := func(code int32, fields ...any) error {
		return writePacket(conn, append([]any{header.XID, int64(0), code}, fields...)...)
	}
	switch {
	case header.Op == opPing || header.Op == opClose:
		return writeResponse(0)
	case header.Op != opGetData || len(body) < 5:
		return writeResponse(errUnimplemented)
	case string(body[4:len(body)-1]) != "/keeper/config": // between the path length and the watch flag
		return writeResponse(errNoNode)
	}
	return writeResponse(0, int32(len(config)), []byte(config), make([]byte, statSize))
}

func writePacket(w io.Writer, fields ...any) (err error) {
	packet := make([]byte, 4)
	for _, field := range fields {
		packet, err = binary.Append(packet, binary.BigEndian, field)
		if err != nil {
			return err
		}
	}
	binary.BigEndian.PutUint32(packet, uint32(len(packet)-4))
	_, err = w.Write(packet)
	return err
}
