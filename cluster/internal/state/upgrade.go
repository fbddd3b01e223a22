package state

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/routedlb/routedlb/internal/store"
)

// upgrades[i] turns version i+1 into the next, in memory. The first Save stores the result.
var upgrades = [version - 1]func(*State){recordMachines}

// recordMachines takes each from the file, since version 1 let no count or size change.
func recordMachines(s *State) {
	s.Machines, s.Digests, s.Compact = map[string]Machine{}, map[string]string{}, s.Cluster.Compact()
	for _, n := range s.Cluster.Inventory() {
		s.Machines[n.Name] = Machine{Size: n.Size}
	}
}

// storedVersion is the current one for a file that no upgrade applies to, which leaves the refusal to the reader.
func storedVersion(dir Dir) int {
	var found store.Header
	if text, _ := os.ReadFile(dir.Path(stateFile)); json.Unmarshal(text, &found) != nil || found.Version < 1 {
		return version
	}
	return min(found.Version, version)
}

func (s *State) copyAside(found int) error {
	text, err := os.ReadFile(s.Dir.Path(stateFile))
	if err != nil {
		return err
	}
	return s.WriteFile(text, fmt.Sprintf("%s.v%d", stateFile, found))
}
