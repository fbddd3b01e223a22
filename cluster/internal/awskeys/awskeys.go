// Package awskeys finds an access key in a file or in the environment. It never asks a metadata service.
package awskeys

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"gopkg.in/ini.v1"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// Key is one for S3 or Route 53.
type Key struct{ ID, Secret, Token string }

// Find reads file or, without one, AWS's variables and then ~/.aws/credentials. Its errors show nothing of a key.
func Find(file string) (Key, error) {
	if file == "" {
		if key := (Key{os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")}); key.ID != "" && key.Secret != "" {
			return key, nil
		}
		home, _ := os.UserHomeDir()
		file = filepath.Join(home, ".aws", "credentials")
		if _, err := os.Stat(file); err != nil {
			return Key{}, errors.New("there is no access key; set credentials_file, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
		}
	}
	data, err := config.Read(file)
	if err != nil {
		return Key{}, fmt.Errorf("credentials_file: %w", err)
	}
	text, _ := yamlin.ToUTF8(data)
	profile := cmp.Or(os.Getenv("AWS_PROFILE"), "default")
	if parsed, err := ini.LoadSources(ini.LoadOptions{InsensitiveKeys: true, SpaceBeforeInlineComment: true}, bytes.NewReader(text)); err == nil {
		value := func(name string) string { return parsed.Section(profile).Key(name).String() }
		if key := (Key{value("aws_access_key_id"), value("aws_secret_access_key"), value("aws_session_token")}); key.ID != "" && key.Secret != "" {
			return key, nil
		}
	}
	return Key{}, fmt.Errorf("%s holds no key; give it aws_access_key_id and aws_secret_access_key under [%s]", file, profile)
}
