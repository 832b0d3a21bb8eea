# A SkyPilot task: two nodes that each report their GPU.
name: gpu-check
num_nodes: 2

resources:
  infra: azure/westus
  accelerators: [L4:1, A100-80GB:1]  # Azure sells no L4, so the second is taken.
  memory: 64GB+
  disk_size: 512

envs:
  GREETING: hello

config:
  azure:
    resource_group_vm: my-rg

run: |
  echo "$GREETING from node $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES"
  nvidia-smi
