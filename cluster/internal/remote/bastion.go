package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/cluster/spec"
)

// tunnel ends its login to the bastion with itself.
type tunnel struct {
	net.Conn
	bastion *ssh.Client
}

func (t tunnel) Close() error { return t.bastion.Close() }

func jump(ctx context.Context, b *spec.Bastion, address string) (net.Conn, error) {
	bastion, err := logInToBastion(ctx, b)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*dialTimeout)
	defer cancel()
	conn, err := bastion.DialContext(ctx, "tcp", address)
	if err == nil {
		return tunnel{conn, bastion}, nil
	}
	bastion.Close()
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok && refusal.Reason == ssh.Prohibited {
		return nil, fmt.Errorf("the bastion %s forwards nothing to %s; allow that in its sshd_config and authorized_keys", b.Host, address)
	}
	return nil, fmt.Errorf("%w: from the bastion: %w", ErrUnreachable, err)
}

// CheckBastion logs in, and out again.
func CheckBastion(ctx context.Context, b *spec.Bastion) error {
	bastion, err := logInToBastion(ctx, b)
	if err == nil {
		bastion.Close()
	}
	return err
}

// logInToBastion wraps ErrUnreachable only where another try may help.
func logInToBastion(ctx context.Context, b *spec.Bastion) (*ssh.Client, error) {
	login, done, err := bastionLogin(b)
	if err != nil {
		return nil, err
	}
	defer done()
	conn, err := (&net.Dialer{Timeout: 3 * dialTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(b.Host, strconv.Itoa(b.Port)))
	if err != nil {
		return nil, fmt.Errorf("%w: the bastion: %w", ErrUnreachable, err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	pinned, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(b.HostKey)) // the loader has checked it
	settings := &ssh.ClientConfig{User: b.User, Auth: []ssh.AuthMethod{login}, HostKeyCallback: ssh.FixedHostKey(pinned), HostKeyAlgorithms: []string{pinned.Type()}}
	if pinned.Type() == ssh.KeyAlgoRSA {
		settings.HostKeyAlgorithms = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	}
	client, err := logIn(conn, settings)
	switch said := fmt.Sprint(err); {
	case err == nil:
		return client, nil
	case strings.Contains(said, "host key"):
		return nil, fmt.Errorf("the bastion %s does not have the pinned key; if it is the right machine, correct bastion.host_key", b.Host)
	case strings.Contains(said, "unable to authenticate"):
		return nil, fmt.Errorf("the bastion %s refuses the key of %q; check bastion.user and bastion.key_file", b.Host, b.User)
	}
	return nil, fmt.Errorf("%w: the bastion: %w", ErrUnreachable, err)
}

func bastionLogin(b *spec.Bastion) (_ ssh.AuthMethod, done func(), _ error) {
	if b.KeyFile == "" {
		conn, err := net.Dial("unix", os.Getenv("SSH_AUTH_SOCK"))
		if err != nil {
			return nil, nil, errors.New("there is no SSH agent to log in to the bastion with; set bastion.key_file, or use `sudo --preserve-env=SSH_AUTH_SOCK`")
		}
		return ssh.PublicKeysCallback(agent.NewClient(conn).Signers), func() { conn.Close() }, nil
	}
	text, err := config.Read(b.KeyFile)
	if err != nil {
		return nil, nil, fmt.Errorf("bastion.key_file: %w", err)
	}
	signer, err := ssh.ParsePrivateKey(text)
	if err != nil {
		return nil, nil, fmt.Errorf("bastion.key_file: %s is not a private SSH key without a passphrase; for one that has, leave key_file out and use ssh-agent", b.KeyFile)
	}
	return ssh.PublicKeys(signer), func() {}, nil
}
