# A Ray cluster file: a head and two spot workers. With no commands, Lodger installs and starts Ray.
cluster_name: crunch

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-b

head_node_type: lead
available_node_types:
  lead:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-4
  crew:
    min_workers: 2
    resources: {}
    node_config:
      machineType: n2-standard-16
      scheduling:
        preemptible: true
