package haproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

// session is a conversation with one worker. It stays with that worker through
// a reload, and keeps it from exiting until closed.
//
// client-native's runtime client is not used: it blocks for 30 s on a frozen
// worker and then reports success.
type session struct {
	conn net.Conn
	// patience is the longest silence that is waited out.
	patience time.Duration
	buffer   []byte
	unwatch  func() bool
}

var (
	errSilent = errors.New("does not answer")
	prompt    = []byte("\n> ")
)

// dialSocket returns a connection that ends with ctx, and a way to release it sooner.
func dialSocket(ctx context.Context, path string) (net.Conn, func() bool, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, nil, err
	}
	return conn, context.AfterFunc(ctx, func() { conn.Close() }), nil
}

func openSession(ctx context.Context, path string, patience time.Duration) (*session, error) {
	conn, unwatch, err := dialSocket(ctx, path)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, patience: patience, unwatch: unwatch}
	for _, command := range []string{"prompt", "set timeout cli 86400"} {
		if _, err := s.ask(command); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (s *session) close() {
	s.unwatch()
	s.conn.Close()
}

// ask returns the answer to command, which holds until the next call.
func (s *session) ask(command string) ([]byte, error) {
	if _, err := io.WriteString(s.conn, command+"\n"); err != nil {
		return nil, err
	}
	s.buffer = s.buffer[:0]
	for !bytes.HasSuffix(s.buffer, prompt) {
		if err := s.readMore(); err != nil {
			return nil, err
		}
	}
	return s.buffer[:len(s.buffer)-len(prompt)], nil
}

func (s *session) readMore() error {
	if cap(s.buffer)-len(s.buffer) < 4096 {
		s.buffer = append(make([]byte, 0, 2*cap(s.buffer)+8192), s.buffer...)
	}
	// The second, short wait is for when we were the one that stood still: the
	// deadline has then passed with the answer waiting.
	for _, wait := range []time.Duration{s.patience, 2 * time.Millisecond} {
		if err := s.conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
			return err
		}
		n, err := s.conn.Read(s.buffer[len(s.buffer):cap(s.buffer)])
		s.buffer = s.buffer[:len(s.buffer)+n]
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return errSilent
}

// order runs a command whose only good answer is none.
func (s *session) order(command string) error {
	answer, err := s.ask(command)
	if text := bytes.TrimSpace(answer); err == nil && len(text) > 0 {
		return fmt.Errorf("answered %q to %q", text, command)
	}
	return err
}

type workerInfo struct {
	pid         int
	version     string
	fingerprint string
	uptime      time.Duration
	stopping    bool
}

func (s *session) info() (workerInfo, error) {
	answer, err := s.ask("show info")
	if err != nil {
		return workerInfo{}, err
	}
	var info workerInfo
	for line := range bytes.Lines(answer) {
		key, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(": "))
		switch string(key) {
		case "Pid":
			info.pid, _ = strconv.Atoi(string(value))
		case "Version":
			info.version, _, _ = strings.Cut(string(value), "-")
		case "description", "Description":
			info.fingerprint = string(value)
		case "Uptime_sec":
			seconds, _ := strconv.Atoi(string(value))
			info.uptime = time.Duration(seconds) * time.Second
		case "Stopping":
			info.stopping = string(value) != "0"
		}
	}
	if info.pid == 0 {
		return info, fmt.Errorf("gave no pid in %q", firstLine(string(answer)))
	}
	return info, nil
}

// askMaster sends one command to the master, and returns all that it says.
func askMaster(ctx context.Context, path, command string) (string, error) {
	conn, unwatch, err := dialSocket(ctx, path)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer unwatch()
	if _, err := io.WriteString(conn, command+"; quit\n"); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}
