// What one object would do if it took one operation at a time.

package main

import (
	"fmt"
	"math"
	"strconv"

	"github.com/anishathalye/porcupine"
)

// An operation on a file, a series or a lease. Each of those is a register, whose value is the
// file's contents, the current version or the last token granted. It starts as "".
type operation struct {
	Client  string `json:"client"`
	Object  string `json:"object"`
	Kind    string `json:"kind"`    // read, write, swap or grant.
	From    string `json:"from"`    // What a swap replaces.
	Value   string `json:"value"`   // What was read, written or granted.
	Outcome string `json:"outcome"` // ok, refused (it had no effect) or unknown.
	CallNs  int64  `json:"call_ns"`
	EndNs   int64  `json:"end_ns"`
}

func (op operation) String() string {
	from := ""
	if op.Kind == "swap" {
		from = fmt.Sprintf("%q for ", op.From)
	}
	return fmt.Sprintf("%s: %s %s%q (%s)", op.Client, op.Kind, from, op.Value, op.Outcome)
}

func token(value string) uint64 {
	number, _ := strconv.ParseUint(value, 10, 64)
	return number
}

func step(state, input, _ interface{}) (bool, interface{}) {
	op, value := input.(operation), state.(string)
	switch op.Kind {
	case "read":
		return op.Value == value, value
	case "write":
		return true, op.Value
	case "grant":
		return token(op.Value) > token(value), op.Value
	case "swap":
		if op.From == value {
			return true, op.Value
		}
		return op.Outcome == "unknown", value
	}
	return false, value
}

var register = porcupine.Model{
	Init:              func() interface{} { return "" },
	Step:              step,
	DescribeOperation: func(input, _ interface{}) string { return input.(operation).String() },
}

// Picks the operations that must fit the model. One of unknown outcome may take effect at any time
// after its call, and each such doubles the search. So it is left out if nobody saw its value
// afterwards: the history then fits with it only if it fits without.
func mustFit(history []operation) []porcupine.Operation {
	lastSeenNs := map[string]int64{}
	for _, op := range history {
		if op.Kind == "read" && op.Outcome == "ok" && op.EndNs > lastSeenNs[op.Value] {
			lastSeenNs[op.Value] = op.EndNs
		}
	}
	var chosen []porcupine.Operation
	lanes := map[string]int{}
	for _, op := range history {
		endNs := op.EndNs
		if op.Outcome == "unknown" && op.Kind != "read" && lastSeenNs[op.Value] > op.CallNs {
			endNs = math.MaxInt64
		} else if op.Outcome != "ok" {
			continue
		}
		if _, known := lanes[op.Client]; !known {
			lanes[op.Client] = len(lanes)
		}
		chosen = append(chosen, porcupine.Operation{
			ClientId: lanes[op.Client], Input: op, Call: op.CallNs, Return: endNs})
	}
	return chosen
}
