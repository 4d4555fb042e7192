"""Export: a model is traced at several sizes, each trace is written as a draft, and the drafts are merged into one."""
