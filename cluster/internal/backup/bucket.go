package backup

import (
	"cmp"
	"context"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/routedlb/routedlb/cluster/internal/awskeys"
	"github.com/routedlb/routedlb/cluster/spec"
)

type bucket struct {
	client       *minio.Client
	name, prefix string
}

func openBucket(to spec.Backup) (*bucket, error) {
	key, err := awskeys.Find(to.CredentialsFile)
	if err != nil {
		return nil, err
	}
	b := &bucket{}
	b.name, b.prefix, _ = strings.Cut(strings.TrimPrefix(to.To, "s3://"), "/")
	if b.prefix = strings.Trim(b.prefix, "/"); b.prefix != "" {
		b.prefix += "/"
	}
	server, _ := url.Parse(cmp.Or(to.Endpoint, "https://s3.amazonaws.com")) // the loader has checked it
	b.client, err = minio.New(server.Host, &minio.Options{
		Creds: credentials.NewStaticV4(key.ID, key.Secret, key.Token), Secure: server.Scheme == "https", Region: to.Region, MaxRetries: 5,
	})
	return b, err
}

func (b *bucket) put(ctx context.Context, name string, content *os.File, size int64) error {
	_, err := b.client.PutObject(ctx, b.name, b.prefix+name, content, size, minio.PutObjectOptions{SendContentMd5: true})
	return err
}

func (b *bucket) open(ctx context.Context, name string) (io.ReadCloser, error) {
	return b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
}

func (b *bucket) list(ctx context.Context, prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		sizes[strings.TrimPrefix(object.Key, b.prefix)] = object.Size
	}
	return sizes, ctx.Err()
}

func (b *bucket) remove(ctx context.Context, name string) error {
	return b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
}
