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
)

// Machine is one to log in to.
type Machine struct {
	Address netip.Addr
	User    string
	Login   ssh.Signer
	HostKey ssh.PublicKey
}

const loginTimeout = time.Minute

// ErrUnreachable is wrapped by the error of a script that was not run, or whose end is not known.
var ErrUnreachable = errors.New("no answer over SSH")

// Run runs script as root, and returns its standard output, also when it fails. Secrets belong in input.
func (m Machine) Run(ctx context.Context, script string, input io.Reader) ([]byte, error) {
	address := netip.AddrPortFrom(m.Address, 22).String()
	conn, err := (&net.Dialer{Timeout: 3 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, errors.Unwrap(err))
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	slow := time.AfterFunc(loginTimeout, func() { conn.Close() })
	link, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: m.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(m.Login)},
		HostKeyCallback: ssh.FixedHostKey(m.HostKey), HostKeyAlgorithms: []string{m.HostKey.Type()},
	})
	slow.Stop()
	var session *ssh.Session
	if err == nil {
		session, err = ssh.NewClient(link, channels, requests).NewSession()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = input, &stdout, &stderr
	err = session.Run("sudo -n sh -ec '" + strings.ReplaceAll(script, "'", `'\''`) + "'")
	if _, ended := errors.AsType[*ssh.ExitError](err); ended {
		said := strings.TrimSpace(stderr.String())
		return stdout.Bytes(), fmt.Errorf("%w: %s", err, said[max(len(said)-1500, 0):])
	} else if err != nil {
		err = fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return stdout.Bytes(), err
}
