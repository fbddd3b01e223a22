package state

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"testing"
)

// copyOf returns a folder with the fixture of that version.
func copyOf(t *testing.T, version int) Dir {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(fmt.Sprint("testdata/v", version))); err != nil {
		t.Fatal(err)
	}
	return Dir(dir)
}

// The marks are part of the format: with others, a release would not know the cluster's own machines.
func TestEveryVersionOpens(t *testing.T) {
	for old := 1; old <= version; old++ {
		dir := copyOf(t, old)
		original, _ := os.ReadFile(dir.Path(stateFile))
		s, err := Read(dir)
		if err != nil {
			t.Fatal(err)
		}
		got := []string{s.MachineMark("master-00"), s.NetworkMark("rack1"), s.PoolMark(), s.Volume("master-00.qcow2"), s.Passwords["rack1"], s.Cluster.Inventory()[2].MAC}
		want := []string{"1e937f22-13e3-5298-b86f-7344a04f17b3", "bf3b8682-8593-59ab-a4b6-8a7f0e9e1779", "eeca758e-8b16-5cba-a6d8-5dbe5665f5b9", "ocp-6f1d2c3b-master-00.qcow2", "NOTASECRET", "52:54:00:01:02:00"}
		if !reflect.DeepEqual(got, want) || !s.Installed || !s.Compact || len(s.Whole) != 1 || s.Machines["worker-01"].Size.Memory != 8 {
			t.Errorf("got %q, from %+v", got, s)
		}
		// The second must not put the new file in place of the copy.
		if err := errors.Join(s.Save(), s.Save()); err != nil {
			t.Fatal(err)
		}
		if again, err := Read(dir); err != nil || !reflect.DeepEqual(again, s) || again.Version != version {
			t.Errorf("got %+v, %v", again, err)
		}
		if aside, _ := os.ReadFile(dir.Path(fmt.Sprint(stateFile, ".v", old))); bytes.Equal(aside, original) != (old < version) {
			t.Errorf("version %d was copied aside as %q", old, aside)
		}
	}
}

func TestVersion2KeepsWhatIsUnderWay(t *testing.T) {
	s, err := Read("testdata/v2")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(s.Leaving()[0].IP, s.Machines["worker-00"], s.Machines["loadbalancer-00"].Package, s.Rolling, *s.Restore, s.Published, s.SSHKeys, s.Digests, s.Stopped)
	if got != "192.168.11.32 {{2 8 120} 3 installer  joining}89ab[worker-00] {ocp-6f1d2c3b-20260102T030405Z master-00 true} "+
		"[{192.0.2.53:53 api.ocp.example.test. A 192.168.100.240 300 true true}] [a key] map[0123:89ab] true" {
		t.Error(got)
	}
}

func TestALostKeyIsNotReplacedOnceNodesHaveBooted(t *testing.T) {
	s, _ := Read("testdata/v1")
	s.Dir, s.Booted = Dir(t.TempDir()), false
	if err := s.MakeKeys(); err != nil {
		t.Fatal(err)
	}
	os.Remove(s.Dir.Path(LoginKeyFile))
	if s.Booted = true; s.MakeKeys() == nil {
		t.Error("a key that opens nothing was made")
	}
}
