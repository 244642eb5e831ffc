"""One decision, made of the plugins: schedule a pod, preempt for it, or say why not."""
