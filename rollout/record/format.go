package record

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// formatVersion is the version of the ConfigMap's layout. Every later release must
// decode every earlier format; testdata holds records of each.
const formatVersion = "2"

// The ConfigMap's keys. Hosts are stored in compressed chunks, so that the
// size of the write for one host's progress does not depend on the host count.
const (
	formatKey  = "format"
	runnerKey  = "runner"
	rolloutKey = "rollout"
	healingKey = "healing"
	historyKey = "history"
	repairsKey = "repairs"
	chunkSize  = 32

	// The stop request is an annotation, so that a metadata-only watch receives it.
	requestAnnotation = kube.ComponentName + "/request"
)

// These limits keep the record well below a ConfigMap's limit of 1 MiB.
const (
	maxHistoryLength = 10
	maxHistoryBytes  = 192 << 10
)

func formatChunkKey(index int) string { return fmt.Sprintf("hosts.%d", index) }

// toJSON encodes a stored type, which cannot fail.
func toJSON(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

// compressors pools gzip writers, each of which allocates about 1 MB.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func compressJSON(v any) []byte {
	var compressed bytes.Buffer
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(&compressed)
	_, _ = io.WriteString(w, toJSON(v)) // a write to a Buffer cannot fail
	w.Close()
	return compressed.Bytes()
}

func decompressJSON(compressed []byte, v any) error {
	r, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(r, 64<<20))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

func encodeRecord(rec *Record, configMap *corev1.ConfigMap) {
	configMap.Data = map[string]string{
		formatKey: formatVersion, runnerKey: rec.Runner, healingKey: toJSON(toStoredHealing(rec.Healing)),
	}
	configMap.BinaryData = map[string][]byte{historyKey: encodeHistory(rec.History)}
	if len(rec.Repairs) > 0 {
		configMap.BinaryData[repairsKey] = compressJSON(toStoredAuditLog(rec.Repairs))
	}
	delete(configMap.Annotations, requestAnnotation)
	if rec.StopRequest != (StopRequest{}) {
		setStopRequest(&configMap.ObjectMeta, rec.StopRequest)
	}
	if rec.Current == nil {
		return
	}
	configMap.Data[rolloutKey] = encodeHeader(rec.Current)
	for i, chunk := range splitHosts(rec.Current.Hosts) {
		configMap.BinaryData[formatChunkKey(i)] = encodeChunk(chunk)
	}
}

func encodeHeader(r *Rollout) string {
	withoutHosts := *r
	withoutHosts.Hosts = nil
	return toJSON(storedHeader{*toStoredRollout(&withoutHosts), len(r.Hosts)})
}

func splitHosts(hosts []Host) [][]Host { return slices.Collect(slices.Chunk(hosts, chunkSize)) }

func encodeChunk(hosts []Host) []byte { return compressJSON(convertSlice(hosts, toStoredHost)) }

// encodeHistory fits history into maxHistoryBytes. It drops the host lists, oldest first,
// and drops whole rollouts only when no host list is left.
func encodeHistory(history []*Rollout) []byte {
	stored := convertSlice(history[:min(len(history), maxHistoryLength)], toStoredRollout)
	data := compressJSON(stored)
	for i, r := range slices.Backward(stored) {
		if len(data) > maxHistoryBytes && len(r.Hosts) > 0 {
			r.Hosts, r.TruncatedHostCounts = nil, storedHostCounts(history[i].CountHosts())
			data = compressJSON(stored)
		}
	}
	for len(data) > maxHistoryBytes {
		stored = stored[:len(stored)-1]
		data = compressJSON(stored)
	}
	return data
}

func setStopRequest(metadata *metav1.ObjectMeta, request StopRequest) {
	metav1.SetMetaDataAnnotation(metadata, requestAnnotation, toJSON(storedStopRequest(request)))
}

// ParseStopRequest returns the request in a record's annotations, or zero if it is absent or malformed.
func ParseStopRequest(annotations map[string]string) StopRequest {
	var request storedStopRequest
	_ = json.Unmarshal([]byte(annotations[requestAnnotation]), &request)
	return StopRequest(request)
}

// decodeRecord returns a permanent error for a corrupt record or a newer format, so that it is never overwritten.
func decodeRecord(configMap *corev1.ConfigMap) (*Record, error) {
	if version := configMap.Data[formatKey]; !slices.Contains([]string{"", "1", formatVersion}, version) {
		return nil, kube.PermanentError(fmt.Sprintf(
			"ConfigMap %s has format %s, and this version of the plugin reads up to format %s; upgrade the plugin",
			configMap.Name, version, formatVersion))
	}
	rec, err := decodeData(configMap)
	if err != nil {
		return nil, kube.PermanentError(fmt.Sprintf(
			"ConfigMap %s is damaged (%v); restore it, or discard its history with `kubectl delete configmap -n %s %[1]s`",
			configMap.Name, err, configMap.Namespace))
	}
	return rec, nil
}

func decodeData(configMap *corev1.ConfigMap) (*Record, error) {
	if configMap.Data[formatKey] == "" {
		return nil, fmt.Errorf("it has no %s", formatKey)
	}
	var healing storedHealing
	if err := json.Unmarshal([]byte(configMap.Data[healingKey]), &healing); err != nil {
		return nil, fmt.Errorf("%s: %w", healingKey, err)
	}
	var history []*storedRollout
	if err := decompressJSON(configMap.BinaryData[historyKey], &history); err != nil || slices.Contains(history, nil) {
		return nil, fmt.Errorf("%s cannot be decompressed", historyKey)
	}
	var repairs []storedAuditEntry
	if data := configMap.BinaryData[repairsKey]; data != nil && decompressJSON(data, &repairs) != nil {
		return nil, fmt.Errorf("%s cannot be decompressed", repairsKey)
	}
	current, err := decodeCurrent(configMap)
	if err != nil {
		return nil, err
	}
	return &Record{
		Runner: configMap.Data[runnerKey], Current: current, History: convertSlice(history, fromStoredRollout),
		StopRequest: ParseStopRequest(configMap.Annotations), Healing: fromStoredHealing(healing),
		Repairs: fromStoredAuditLog(repairs),
	}, nil
}

// decodeCurrent returns nil if no rollout was ever stored.
func decodeCurrent(configMap *corev1.ConfigMap) (*Rollout, error) {
	text, exists := configMap.Data[rolloutKey]
	if !exists && configMap.BinaryData[formatChunkKey(0)] == nil {
		return nil, nil
	}
	var header storedHeader
	if err := json.Unmarshal([]byte(text), &header); err != nil {
		return nil, fmt.Errorf("%s: %w", rolloutKey, err)
	}
	for i := 0; configMap.BinaryData[formatChunkKey(i)] != nil; i++ {
		var chunk []storedHost
		if err := decompressJSON(configMap.BinaryData[formatChunkKey(i)], &chunk); err != nil {
			return nil, fmt.Errorf("%s: %w", formatChunkKey(i), err)
		}
		header.Hosts = append(header.Hosts, chunk...)
	}
	if len(header.Hosts) != header.HostCount {
		return nil, fmt.Errorf("it holds %d of %d hosts", len(header.Hosts), header.HostCount)
	}
	r := fromStoredRollout(&header.storedRollout)
	return r, validateRollout(r)
}

func validateRollout(r *Rollout) error {
	if !slices.Contains([]Kind{Restart, Upgrade, Undo}, r.Kind) ||
		!slices.Contains([]State{Prepared, Running, Paused, Halted, Aborted, Done}, r.State) {
		return fmt.Errorf("its rollout has kind %q and state %q", r.Kind, r.State)
	}
	for _, h := range r.Hosts {
		validPhase := slices.Contains([]Phase{Pending, Stopping, Verified, Failed}, h.Phase)
		validIndex := r.Kind == Restart || h.ChangeIndex >= 0 && h.ChangeIndex < len(r.Changes)
		if !validPhase || !validIndex {
			return fmt.Errorf("host %s has phase %q and change %d", h.Name, h.Phase, h.ChangeIndex)
		}
	}
	return nil
}
