"""Export: a model is traced at several sizes, each trace becomes a draft graph, and the drafts are merged into one."""
