package main

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// interruptions answers the cloud's notices as the provider for AWS does: it deletes the NodeClaim, and writes no reason.
type interruptions struct {
	cloud cloud
	kube  client.Client
}

func (i *interruptions) Register(_ context.Context, mgr manager.Manager) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := i.answer(ctx); err != nil {
				log.FromContext(ctx).Error(err, "answering interruption notices")
			}
		}, 500*time.Millisecond)
		return nil
	}))
}

func (i *interruptions) answer(ctx context.Context) error {
	instances, err := i.cloud.instances(ctx)
	if err != nil {
		return err
	}
	for _, it := range instances {
		if !it.Interrupted {
			continue
		}
		claim := &v1.NodeClaim{}
		err := i.kube.Get(ctx, client.ObjectKey{Name: it.Name}, claim)
		if err == nil && claim.DeletionTimestamp.IsZero() {
			err = i.kube.Delete(ctx, claim)
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
