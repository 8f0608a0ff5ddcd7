package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// addIndexes adds the fields by which Karpenter's controllers search their cache.
func addIndexes(ctx context.Context, cache client.FieldIndexer) error {
	return errors.Join(
		index(ctx, cache, &corev1.Pod{}, "spec.nodeName", func(it *corev1.Pod) string { return it.Spec.NodeName }),
		index(ctx, cache, &corev1.Node{}, "spec.providerID", func(it *corev1.Node) string { return it.Spec.ProviderID }),
		index(ctx, cache, &storagev1.VolumeAttachment{}, "spec.nodeName", func(it *storagev1.VolumeAttachment) string {
			return it.Spec.NodeName
		}),
		index(ctx, cache, &v1.NodeClaim{}, "status.providerID", func(it *v1.NodeClaim) string { return it.Status.ProviderID }),
		indexClass(ctx, cache, &v1.NodeClaim{}, "spec.nodeClassRef", func(it *v1.NodeClaim) *v1.NodeClassReference {
			return it.Spec.NodeClassRef
		}),
		indexClass(ctx, cache, &v1.NodePool{}, "spec.template.spec.nodeClassRef", func(it *v1.NodePool) *v1.NodeClassReference {
			return it.Spec.Template.Spec.NodeClassRef
		}),
	)
}

func index[T client.Object](ctx context.Context, cache client.FieldIndexer, kind T, field string, value func(T) string) error {
	return cache.IndexField(ctx, kind, field, func(object client.Object) []string { return []string{value(object.(T))} })
}

func indexClass[T client.Object](ctx context.Context, cache client.FieldIndexer, kind T, field string, class func(T) *v1.NodeClassReference) error {
	return errors.Join(
		index(ctx, cache, kind, field+".group", func(it T) string { return class(it).Group }),
		index(ctx, cache, kind, field+".kind", func(it T) string { return class(it).Kind }),
		index(ctx, cache, kind, field+".name", func(it T) string { return class(it).Name }),
	)
}
