"""A small HugeCTR config with two embeddings, for tests to vary."""


def layer(kind, bottom, top, **settings):
    return {"name": top, "type": kind, "bottom": bottom, "top": top, **settings}


def small():
    def sparse(top, kind, slots):
        return {"top": top, "type": kind, "slot_num": slots, "max_feature_num_per_sample": 9}

    def table(dim):
        return {"max_vocabulary_size_per_gpu": 100, "embedding_vec_size": dim, "combiner": 0}

    return {
        "solver": {
            "lr_policy": "fixed",
            "display": 10,
            "max_iter": 100,
            "gpu": [0, 1],
            "batchsize": 8,
            "snapshot": 50,
            "snapshot_prefix": "./",
        },
        "optimizer": {
            "type": "Adam",
            "global_update": True,
            "adam_hparam": {"learning_rate": 0.01, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-7},
        },
        "layers": [
            {
                "name": "data",
                "type": "Data",
                "source": "train.txt",
                "eval_source": "val.txt",
                "check": "Sum",
                "label": {"top": "label", "label_dim": 1},
                "dense": {"top": "dense", "dense_dim": 2},
                "sparse": [sparse("a", "DistributedSlot", 1), sparse("b", "LocalizedSlot", 3)],
            },
            layer(
                "DistributedSlotSparseEmbeddingHash", "a", "wide", sparse_embedding_hparam=table(1)
            ),
            layer(
                "LocalizedSlotSparseEmbeddingHash", "b", "deep", sparse_embedding_hparam=table(2)
            ),
            layer("Reshape", "wide", "linear"),
            layer("Reshape", "deep", "flat", leading_dim=6),
            layer("Concat", ["flat", "dense"], "joined"),
            layer("InnerProduct", "joined", "fc1", fc_param={"num_output": 3}),
            layer("BatchNorm", "fc1", "norm", bn_param={"factor": 0.5, "eps": 1e-5}),
            layer("MultiCross", "norm", "cross", mc_param={"num_layers": 2}),
            layer("Multiply", "dense", "unused", weight_dims=[2, 4]),
            layer("InnerProduct", "cross", "fc2", fc_param={"num_output": 1}),
            layer("Add", ["fc2", "linear"], "sum"),
            layer("BinaryCrossEntropyLoss", ["sum", "label"], "loss"),
        ],
    }
