// Checks with Porcupine that a history is linearizable.
//
//	check_history FOLDER < operations.json
//
// Prints a verdict for each object, as JSON. For one that fails, it draws the history in FOLDER.
package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/anishathalye/porcupine"
)

const patience = 2 * time.Minute

type verdict struct {
	Result  porcupine.CheckResult `json:"result"` // Ok, Illegal, or Unknown if time ran out.
	Checked int                   `json:"checked"`
	Misfit  string                `json:"misfit,omitempty"`
	Picture string                `json:"picture,omitempty"`
}

// The first operation to end among those that the longest legal order leaves out.
func misfit(operations []porcupine.Operation, info porcupine.LinearizationInfo) string {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	fits := make([]bool, len(operations))
	for _, index := range longest {
		fits[index] = true
	}
	var first *porcupine.Operation
	for index := range operations {
		if !fits[index] && (first == nil || operations[index].Return < first.Return) {
			first = &operations[index]
		}
	}
	if first == nil {
		return ""
	}
	return first.Input.(operation).String()
}

func check(history []operation, picture string) verdict {
	operations := mustFit(history)
	result := porcupine.CheckOperationsTimeout(register, operations, patience)
	if result == porcupine.Ok {
		return verdict{Result: result, Checked: len(operations)}
	}
	_, info := porcupine.CheckOperationsVerbose(register, operations, patience)
	if err := porcupine.VisualizePath(register, info, picture); err != nil {
		log.Fatal(err)
	}
	return verdict{result, len(operations), misfit(operations, info), picture}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: check_history FOLDER < operations.json")
	}
	var history []operation
	if err := json.NewDecoder(os.Stdin).Decode(&history); err != nil {
		log.Fatal(err)
	}
	objects := map[string][]operation{}
	for _, op := range history {
		objects[op.Object] = append(objects[op.Object], op)
	}
	verdicts := map[string]verdict{}
	for name, operations := range objects {
		verdicts[name] = check(operations, filepath.Join(os.Args[1], name+".html"))
	}
	if err := json.NewEncoder(os.Stdout).Encode(verdicts); err != nil {
		log.Fatal(err)
	}
}
