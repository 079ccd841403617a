# An on-demand head, and up to 8 spot GPU workers that start and stop with the trials. Fill in the words in capitals.
#   pip install ".[aws]"              # boto3, for ray up
#   ray up cluster/aws.yaml           # also creates the token, and copies it to every node
#   ray dashboard cluster/aws.yaml    # a tunnel to http://127.0.0.1:8265, for raykt submit
# Ray's own security group admits SSH, and otherwise only the cluster's machines.
cluster_name: raykt
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  # The token is mounted with mode 600 and this user as its owner. Its uid must be the image's, 1000, as on Ubuntu AMIs.
  # For any other uid, run the container as root, as on-premises.yaml does.
  ssh_user: ubuntu

docker:
  # Every node pulls it. For a private registry, add `docker login` to initialization_commands.
  image: REGISTRY/raykt:0.1.0
  container_name: raykt
  run_options: ["--ulimit=nofile=65536:65536"]
  # Run directories outlive the container, but not the instance: use --storage for that.
  head_run_options: ["--volume=raykt-runs:/home/ray/raykt-runs"]

# The AMI is Ubuntu with Docker, rsync, NVIDIA's container toolkit, and NVIDIA driver 580 or later.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no trial
    node_config:
      InstanceType: m7i.xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}  # one actor takes one core and the whole GPU, and runs many trials on CUDA streams
    docker:
      # Ray adds --runtime=nvidia, which exposes only the GPUs that this variable names.
      worker_run_options: ["--env=NVIDIA_VISIBLE_DEVICES=all"]
    node_config:
      InstanceType: g6.xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]

initialization_commands: []  # they run on each host, before the image is pulled
setup_commands: []  # the image has everything; Ray's defaults would install packages
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
