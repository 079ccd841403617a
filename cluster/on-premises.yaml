# Your own machines, with SSH, rsync and Docker. Fill in the words in capitals.
#   ray up cluster/on-premises.yaml           # also creates the token, and copies it to every node
#   ray dashboard cluster/on-premises.yaml    # a tunnel to http://127.0.0.1:8265, for raykt submit
# Ray's nodes communicate on these addresses, with the token but unencrypted. So use a private network.
# A GPU machine also needs NVIDIA driver 580 or later, and `nvidia` among the runtimes in `docker info`.
cluster_name: raykt
auth_mode: token

provider:
  type: local
  head_ip: HEAD_ADDRESS  # the head runs trials too
  worker_ips: [FIRST_WORKER_ADDRESS, SECOND_WORKER_ADDRESS]

auth:
  ssh_user: USER  # a member of the docker group on every machine
  # Ray copies this key to the head, which starts the workers with it. Create one for this cluster, with no passphrase.
  ssh_private_key: ~/.ssh/KEY_FILE

docker:
  # Every node pulls it. For a private registry, run `docker login` on each machine.
  image: REGISTRY/raykt:0.1.0
  container_name: raykt
  run_options:
    - --user=root  # the token is mounted with mode 600 and ssh_user as its owner, whose uid need not be the image's
    - --env=NVIDIA_VISIBLE_DEVICES=all  # Ray adds --runtime=nvidia only where nvidia-smi succeeds
    - --ulimit=nofile=65536:65536
  head_run_options:
    - --volume=raykt-runs:/home/ray/raykt-runs  # run directories outlive `ray down`, which removes the container

head_setup_commands:
  # Ray copies the key to $HOME and runs `ssh -i ~/...`, but ssh takes root's home from /etc/passwd.
  - ln -sf ~/ray_bootstrap_key.pem /root/ray_bootstrap_key.pem

head_start_ray_commands:
  - ray stop
  # With `type: local`, autoscaler v2 starts one worker too few and then considers the head terminated.
  - >-
    RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
