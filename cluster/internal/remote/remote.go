// Package remote runs commands on a machine whose host key is known beforehand.
package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/routedlb/routedlb/cluster/spec"
)

// Machine is one to log in to.
type Machine struct {
	Address netip.Addr
	User    string
	Login   ssh.Signer
	HostKey ssh.PublicKey
	// Via is nil where it is reached directly.
	Via *spec.Bastion
}

const (
	dialTimeout  = 3 * time.Second
	loginTimeout = time.Minute
)

// ErrUnreachable is wrapped by the error of a script that was not run, or whose end is not known.
var ErrUnreachable = errors.New("no answer over SSH")

// Dial connects to the machine's SSH port.
func (m Machine) Dial(ctx context.Context) (net.Conn, error) {
	address := netip.AddrPortFrom(m.Address, 22).String()
	if m.Via != nil {
		return jump(ctx, m.Via, address)
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, errors.Unwrap(err))
	}
	return conn, nil
}

func logIn(conn net.Conn, settings *ssh.ClientConfig) (*ssh.Client, error) {
	defer time.AfterFunc(loginTimeout, func() { conn.Close() }).Stop()
	link, channels, requests, err := ssh.NewClientConn(conn, conn.RemoteAddr().String(), settings)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(link, channels, requests), nil
}

// Quote makes text one word for the shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Run runs script as root, and returns its standard output, also when it fails. Secrets belong in input.
func (m Machine) Run(ctx context.Context, script string, input io.Reader) ([]byte, error) {
	var stdout bytes.Buffer
	err := m.Stream(ctx, script, input, &stdout)
	return stdout.Bytes(), err
}

// Stream is Run for output of any size.
func (m Machine) Stream(ctx context.Context, script string, input io.Reader, output io.Writer) error {
	conn, err := m.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client, err := logIn(conn, &ssh.ClientConfig{
		User: m.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(m.Login)},
		HostKeyCallback: ssh.FixedHostKey(m.HostKey), HostKeyAlgorithms: []string{m.HostKey.Type()},
	})
	var session *ssh.Session
	if err == nil {
		session, err = client.NewSession()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	var stderr bytes.Buffer
	out := &stopOnFailure{Writer: output, conn: conn}
	session.Stdin, session.Stdout, session.Stderr = input, out, &stderr
	err = session.Run("sudo -n sh -ec " + Quote(script))
	switch _, ended := errors.AsType[*ssh.ExitError](err); {
	case out.err != nil:
		return out.err
	case ended:
		said := strings.TrimSpace(stderr.String())
		return fmt.Errorf("%w: %s", err, said[max(len(said)-1500, 0):])
	case err != nil:
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return nil
}

// stopOnFailure hangs up, or a script whose output has nowhere to go would wait for ever.
type stopOnFailure struct {
	io.Writer
	conn net.Conn
	err  error
}

func (s *stopOnFailure) Write(data []byte) (n int, _ error) {
	if n, s.err = s.Writer.Write(data); s.err != nil {
		s.conn.Close()
	}
	return n, s.err
}
