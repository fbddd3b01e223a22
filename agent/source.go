package agent

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/store"
)

const lastGoodVersion = 1

// source is all that a plan was made from. Stored, it is the last good config:
// the file as it was written, which every later loader reads.
type source struct {
	store.Header
	Path string `json:"path"`
	Node string `json:"node"`
	Text []byte `json:"text"`
	// PasswordFiles holds the content of each, by path.
	PasswordFiles map[string][]byte `json:"password_files"`
	LoadedAt      time.Time         `json:"loaded_at"`
	// Nodes are the cluster's Nodes that are backends, which serve while its API is down.
	Nodes []config.KubernetesNode `json:"kubernetes_nodes,omitempty"`
}

// candidate is a plan that may be put in force.
type candidate struct {
	*plan
	source *source
}

// readFile loads the file for the named node, or for the one that fits this machine.
func (a *agent) readFile(node string) (*candidate, config.Problems) {
	text, err := config.Read(a.ConfigPath)
	if err != nil {
		return nil, asProblems(err)
	}
	return a.parseText(text, node)
}

// parseText loads text as if it stood in the agent's file.
func (a *agent) parseText(text []byte, node string) (*candidate, config.Problems) {
	src := &source{Path: a.ConfigPath, Node: node, Text: text, PasswordFiles: map[string][]byte{}, LoadedAt: time.Now()}
	return src.parse(func(path string) ([]byte, error) {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		src.PasswordFiles[path], err = io.ReadAll(io.LimitReader(f, 4096))
		return src.PasswordFiles[path], err
	})
}

func (s *source) parse(readFile func(string) ([]byte, error)) (*candidate, config.Problems) {
	machine := config.ThisMachine()
	file, err := config.Parse(s.Path, s.Text, config.Options{Node: s.Node, Machine: machine, ReadFile: readFile})
	if err != nil {
		return nil, asProblems(err)
	}
	s.Node = file.Nodes[0].Name
	return &candidate{newPlan(file, machine), s}, nil
}

func asProblems(err error) config.Problems {
	if problems, ok := errors.AsType[config.Problems](err); ok {
		return problems
	}
	return config.Problems{{Message: err.Error()}}
}

func (a *agent) lastGoodPath() string { return filepath.Join(a.StateDir, "last-good.json") }

// inForcePath holds the same beside the running HAProxy. It is the newer of the
// two when the state folder could not be written.
func (a *agent) inForcePath() string { return filepath.Join(a.RunDir, "in-force.json") }

// readLastGood returns nil if none is stored.
func (a *agent) readLastGood() *candidate {
	if stored := a.readStored(a.inForcePath()); stored != nil {
		return stored
	}
	return a.readStored(a.lastGoodPath())
}

func (a *agent) readStored(path string) *candidate {
	var src source
	err := store.Read(path, lastGoodVersion, &src)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		stored, problems := src.parse(func(path string) ([]byte, error) { return src.PasswordFiles[path], nil })
		if err = problems; stored != nil {
			return stored.withNodes(src.Nodes)
		}
	}
	a.Log.Warn("cannot use the last good config", "error", err)
	return nil
}

// storeLastGood has status say so if it fails.
func (a *agent) storeLastGood(c *candidate) {
	var unsaved string
	if err := cmp.Or(
		store.Write(a.inForcePath(), lastGoodVersion, c.source),
		a.saveState(func() error { return store.Write(a.lastGoodPath(), lastGoodVersion, c.source) }),
	); err != nil {
		unsaved = err.Error()
		a.Log.Error("cannot store the last good config", "error", err)
	}
	a.loop.do(func(in *intent) { in.unsaved = unsaved })
}

// saveState makes the state folder for write.
func (a *agent) saveState(write func() error) error {
	if err := os.MkdirAll(a.StateDir, 0o700); err != nil {
		return errors.New(err.Error() + "; run as root, or give --state-dir a folder that this user can write")
	}
	return write()
}
