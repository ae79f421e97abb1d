# A control plane of three Flatcar instances behind an internal load balancer, and its workers.
# Before applying it, upload the two boot files and store the kubeconfig: see docs/self-hosted.md.
apiVersion: drover/v1
kind: Cluster
metadata:
  name: foundry
  tags: { owner: system }

controlPlane:
  type: ec2
  endpoint: private
  kubeconfigSecret: drover/drover/foundry/kubeconfig
  dns: { hostedZoneID: Z0A1B2C3D4E5F6, name: elb.master.foundry.example.com }
  loadBalancer: { port: 443, targetPort: 443, deregistrationDelay: 30s }
  healthCheck: { protocol: https, path: /readyz }
  securityGroups:
    rules:
      - { direction: ingress, ports: 443, cidrs: [10.0.0.0/8], description: The company network }

network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712, subnet-0a1b2c3d4e5f60713]

nodeDefaults:
  image: { owner: "075585003325", name: Flatcar-stable-*-hvm }
  volumeSize: 100
  ssh: { publicKeyName: operators, sourceSecurityGroupIds: [sg-0a1b2c3d4e5f60731] }

nodeGroups:
  - name: master
    role: control-plane
    size: 3
    instanceTypes: [m5.large, m5a.large]
    boot: { format: ignition, file: master.json }
    maxLifetime: 30d
    # The cloud controller and the volume driver run in containers here, with the instance's role.
    metadataOptions: { hopLimit: 2 }
    iam:
      attachPolicy:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [ec2:Describe*, ec2:CreateSecurityGroup, ec2:CreateVolume, elasticloadbalancing:Describe*]
            Resource: "*"
          - Effect: Allow
            Action: [ec2:CreateTags, elasticloadbalancing:AddTags, elasticloadbalancing:Create*]
            Resource: "*"
            Condition:
              StringEquals: { aws:RequestTag/kubernetes.io/cluster/foundry: owned }
          - Effect: Allow
            Action: [ec2:*SecurityGroupIngress, ec2:DeleteSecurityGroup, ec2:*Volume, elasticloadbalancing:*]
            Resource: "*"
            Condition:
              StringEquals: { aws:ResourceTag/kubernetes.io/cluster/foundry: owned }
          - Effect: Allow
            Action: [kms:CreateGrant, kms:Decrypt, kms:DescribeKey, kms:Encrypt, kms:GenerateDataKey*, kms:ReEncrypt*]
            Resource: arn:aws:kms:us-east-1:111122223333:key/0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9

  - name: worker
    instanceTypes: [m5.xlarge, m5a.xlarge]
    spot: true
    minSize: 1
    maxSize: 10
    boot: { format: ignition, file: worker.json }
    maxLifetime: 7d
