"""EKS, with a real Kubernetes control plane behind each cluster."""
