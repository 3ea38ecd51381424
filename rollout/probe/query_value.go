package probe

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/chcol"
)

// decimal is the driver's type for a Decimal column.
type decimal interface {
	fmt.Stringer
	InexactFloat64() float64
}

// convertValue converts a value that the driver has scanned from a column of columnType. The result is nil, a bool,
// a json.Number, a string, or a []any or map[string]any of those.
func convertValue(value reflect.Value, columnType string) any {
	switch value.Kind() {
	case reflect.Invalid:
		return nil
	case reflect.Pointer, reflect.Interface:
		return convertValue(value.Elem(), columnType)
	case reflect.Bool:
		return value.Bool()
	case reflect.Float32, reflect.Float64:
		return convertFloat(value.Float(), value.Type().Bits())
	}
	switch typed := value.Interface().(type) {
	case time.Time:
		if strings.Contains(columnType, "Date") && !strings.Contains(columnType, "DateTime") {
			return typed.Format(time.DateOnly)
		}
		return typed.Format(time.DateTime + ".999999999")
	case big.Int:
		return json.Number(typed.String())
	case decimal:
		return json.Number(typed.String())
	case chcol.Variant:
		return convertValue(reflect.ValueOf(typed.Any()), typed.Type())
	case chcol.JSON:
		return convertValue(reflect.ValueOf(typed.NestedMap()), "")
	case fmt.Stringer: // such as a UUID or an IP address
		return typed.String()
	}
	switch value.Kind() {
	case reflect.Slice, reflect.Array:
		elements := make([]any, value.Len())
		for i := range elements {
			elements[i] = convertValue(value.Index(i), columnType)
		}
		return elements
	case reflect.Map:
		entries := make(map[string]any, value.Len())
		for key, element := range value.Seq2() {
			entries[fmt.Sprint(convertValue(key, columnType))] = convertValue(element, columnType)
		}
		return entries
	}
	if value.CanInt() || value.CanUint() {
		return json.Number(fmt.Sprint(value))
	}
	return fmt.Sprint(value)
}

// convertFloat returns a string for NaN and the infinities, which are not JSON numbers.
func convertFloat(number float64, bitSize int) any {
	if math.IsNaN(number) || math.IsInf(number, 0) {
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(number), "+"))
	}
	format := byte('f')
	if magnitude := math.Abs(number); magnitude >= 1e21 || magnitude != 0 && magnitude < 1e-6 {
		format = 'e'
	}
	return json.Number(strconv.FormatFloat(number, format, -1, bitSize))
}
