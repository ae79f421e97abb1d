apiVersion: drover/v1
kind: Cluster
metadata:
  name: fielded  # CreateCluster "name":"fielded"
  tags: { owner: fields }  # CreateCluster "owner":"fields"
controlPlane:
  version: "1.34"
  endpoint: public
  subnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60713]  # CreateCluster subnet-0a1b2c3d4e5f60713
  serviceIPv4CIDR: 172.25.0.0/16  # CreateCluster "serviceIpv4Cidr":"172.25.0.0/16"
  securityGroups:
    attachIDs: [sg-0a1b2c3d4e5f60731]  # CreateCluster sg-0a1b2c3d4e5f60731
    rules: [{ direction: ingress, ports: 4431, self: true }]  # AuthorizeSecurityGroupIngress "FromPort":4431
  logging:
    types: [scheduler]  # CreateCluster "enabled":true,"types":["scheduler"]
    retentionDays: 14  # PutRetentionPolicy "retentionInDays":14
  iam:
    attachPolicyARNs: [arn:aws:iam::aws:policy/AmazonEKSVPCResourceController]  # AttachRolePolicy VPCResourceController
network:
  vpcId: vpc-0a1b2c3d4e5f60718  # CreateSecurityGroup "VpcId":"vpc-0a1b2c3d4e5f60718"
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712]
  publicSubnets: [subnet-0a1b2c3d4e5f60721]  # CreateNodegroup subnet-0a1b2c3d4e5f60721
  tagSubnets: true  # CreateTags "Key":"kubernetes.io/role/elb"
  nodeSecurityGroups:
    rules:
      - direction: egress  # AuthorizeSecurityGroupEgress 5301
        protocol: udp  # AuthorizeSecurityGroupEgress "IpProtocol":"udp"
        ports: 5301-5309  # AuthorizeSecurityGroupEgress "ToPort":5309
        cidrs: [10.5.0.0/16, "2001:db8::/32"]  # AuthorizeSecurityGroupEgress "CidrIpv6":"2001:db8::/32"
        securityGroupIDs: [sg-0a1b2c3d4e5f60731]  # AuthorizeSecurityGroupEgress "GroupId":"sg-0a1b2c3d4e5f60731"
        description: Names  # AuthorizeSecurityGroupEgress "Description":"Names"
      - direction: ingress
        ports: 7001
        self: true  # AuthorizeSecurityGroupIngress "ToPort":7001,"UserIdGroupPairs":[{"GroupId":"sg-
access:
  admins: [arn:aws:iam::111122223333:role/Admin]  # AssociateAccessPolicy role/Admin
  entries:
    - principalARN: arn:aws:iam::111122223333:role/FieldedViewer  # CreateAccessEntry role/FieldedViewer
      kubernetesUsername: viewer  # CreateAccessEntry "username":"viewer"
      kubernetesGroups: [viewers]  # CreateAccessEntry "kubernetesGroups":["viewers"]
      accessPolicies:
        - name: AmazonEKSViewPolicy  # AssociateAccessPolicy /AmazonEKSViewPolicy
          namespaces: [shop]  # AssociateAccessPolicy "namespaces":["shop"]
iam:
  oidcAudiences: [vault.example.com]  # CreateOpenIDConnectProvider vault.example.com
  serviceAccounts:
    - name: mailer  # CreateRole :mailer
      namespace: post  # CreateRole system:serviceaccount:post:
      presets: [external-dns]  # PutRolePolicy route53:ChangeResourceRecordSets
      iam:
        attachPolicy: { Statement: [{ Effect: Allow, Action: "sqs:SendMessage", Resource: "*" }] }  # PutRolePolicy sqs:SendMessage
    - name: agent
      namespace: post
      podIdentity: true  # CreatePodIdentityAssociation "serviceAccount":"agent"
addons:
  - name: aws-ebs-csi-driver  # CreateAddon "addonName":"aws-ebs-csi-driver"
    version: v1.51.1-eksbuild.1  # CreateAddon "addonVersion":"v1.51.1-eksbuild.1"
    configurationValues: { controller: { replicaCount: 3 } }  # CreateAddon replicaCount
    resolveConflicts: none  # CreateAddon "resolveConflicts":"NONE"
    withoutRole: true  # CreateRole never addon-aws-ebs-csi-driver
  - name: vpc-cni
    iam:
      attachPolicy: { Statement: [{ Effect: Allow, Action: "kms:ListAliases", Resource: "*" }] }  # PutRolePolicy kms:ListAliases
  - name: aws-efs-csi-driver
    serviceAccountRoleARN: arn:aws:iam::111122223333:role/Files  # CreateAddon role/Files

nodeDefaults: { instanceTypes: [m5.large], minSize: 0, maxSize: 1 }
nodeGroups:
  - name: sized  # CreateNodegroup "nodegroupName":"sized-
    instanceTypes: [c5.large, c5a.large]  # CreateNodegroup "instanceTypes":["c5.large","c5a.large"]
    spot: true  # CreateNodegroup "capacityType":"SPOT"
    minSize: 1  # CreateNodegroup "minSize":1
    maxSize: 7  # CreateNodegroup "maxSize":7
    initialSize: 2  # CreateNodegroup "desiredSize":2
    labels: { tier: web }  # CreateNodegroup "tier":"web"
    tags: { team: blue }  # CreateNodegroup "team":"blue"
    releaseVersion: 1.34.0-20261201  # CreateNodegroup "releaseVersion":"1.34.0-20261201"
    autoscaling: false  # CreateOrUpdateTags never node-template/label/tier
    privateNetworking: false  # CreateNodegroup "subnets":["subnet-0a1b2c3d4e5f60721"]

  - name: fan
    instanceTypes: [r5.large]
    availabilityZones: [us-east-1b]  # CreateNodegroup "subnets":["subnet-0a1b2c3d4e5f60712"]
    perZone: true  # CreateNodegroup -us-east-1b-
    perInstanceType: true  # CreateNodegroup "nodegroupName":"fan-r5-large-
    amiFamily: Bottlerocket  # CreateNodegroup "amiType":"BOTTLEROCKET_x86_64"
    bottlerocketSettings: { motd: hello }  # CreateLaunchTemplate motd = "hello"
    followLatestImage: true  # CreateNodegroup "releaseVersion":"1.50.
    taints:
      - key: only  # CreateNodegroup "key":"only"
        value: fans  # CreateNodegroup "value":"fans"
        effect: NoExecute  # CreateNodegroup "effect":"NO_EXECUTE"

  - name: supplied
    maxSize: 3
    size: 3  # CreateNodegroup "desiredSize":3
    subnets: [subnet-0a1b2c3d4e5f60713]  # CreateNodegroup "subnets":["subnet-0a1b2c3d4e5f60713"]
    roleARN: arn:aws:iam::111122223333:role/Missing  # CreateNodegroup "nodeRole":"arn:aws:iam::111122223333:role/Missing"
    capacityReservation:
      preference: none  # CreateLaunchTemplate "CapacityReservationPreference":"none"
    volumeEncrypted: false  # CreateLaunchTemplate "Ebs":{"DeleteOnTermination":true,"VolumeSize":80

  - name: templated
    ami: ami-00000000  # CreateLaunchTemplate "ImageId":"ami-00000000"
    userDataTemplate: "join {{clusterName}} {{kubeletFlags}}"  # CreateLaunchTemplate join fielded --node-labels=
    capacityReservation:
      id: cr-0a1b2c3d  # CreateLaunchTemplate "CapacityReservationId":"cr-0a1b2c3d"

  - name: listed
    securityGroups:
      rules:
        - direction: ingress
          ports: 443
          prefixListIDs: [pl-0a1b2c3d]  # AuthorizeSecurityGroupIngress "PrefixListId":"pl-0a1b2c3d"

  - name: plain
    type: asg  # CreateAutoScalingGroup fielded-plain
    spot: true
    instancesDistribution:
      onDemandBaseCapacity: 2  # CreateAutoScalingGroup "OnDemandBaseCapacity":2
      onDemandPercentageAboveBaseCapacity: 30  # CreateAutoScalingGroup "OnDemandPercentageAboveBaseCapacity":30
      spotAllocationStrategy: lowest-price  # CreateAutoScalingGroup "SpotAllocationStrategy":"lowest-price"
      maxPrice: "0.07"  # CreateAutoScalingGroup "SpotMaxPrice":"0.07"
      capacityRebalance: true  # CreateAutoScalingGroup "CapacityRebalance":true
    asgSuspendProcesses: [AZRebalance]  # SuspendProcesses AZRebalance

  - name: balanced
    type: asg
    targetGroupARNs: [arn:aws:elasticloadbalancing:us-east-1:111122223333:targetgroup/web/1]  # CreateAutoScalingGroup targetgroup/web/1

  - name: tuned
    iam:
      attachPolicyARNs: [arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore]  # AttachRolePolicy SSMManagedInstanceCore
    ssh:
      publicKeyName: operators  # CreateLaunchTemplate "KeyName":"operators"
      sourceSecurityGroupIds: [sg-0a1b2c3d4e5f60731]  # AuthorizeSecurityGroupIngress "SSH","GroupId":"sg-0a1b2c3d4e5f60731"
      sourceCIDRs: [10.6.0.0/16]  # AuthorizeSecurityGroupIngress "CidrIp":"10.6.0.0/16"
    preBootstrapCommands: [echo before]  # CreateLaunchTemplate echo before
    postBootstrapCommands: [echo after]  # CreateLaunchTemplate drover-post-bootstrap.service
    registryCredentials: mirror  # CreateLaunchTemplate drover-registries/drover/mirror
    maxPodsPerNode: 35  # CreateLaunchTemplate --max-pods=35
    kubeletExtraConfig: { podPidsLimit: 99 }  # CreateLaunchTemplate "podPidsLimit": 99
    volumeSize: 91  # CreateLaunchTemplate "VolumeSize":91
    volumeType: io2  # CreateLaunchTemplate "VolumeType":"io2"
    volumeIOPS: 4001  # CreateLaunchTemplate "Iops":4001
    volumeKmsKeyID: arn:aws:kms:us-east-1:111122223333:key/disks  # CreateLaunchTemplate key/disks
    additionalVolumes:
      - volumeName: /dev/xvdf  # CreateLaunchTemplate "DeviceName":"/dev/xvdf"
        volumeSize: 92  # CreateLaunchTemplate "VolumeSize":92
        volumeIOPS: 4002  # CreateLaunchTemplate "Iops":4002
        volumeThroughput: 202  # CreateLaunchTemplate "Throughput":202
        keepOnTermination: true  # CreateLaunchTemplate "DeleteOnTermination":false
      - volumeName: /dev/xvdg
        volumeType: sc1  # CreateLaunchTemplate "VolumeType":"sc1"
        snapshotID: snap-0a1b2c3d  # CreateLaunchTemplate "SnapshotId":"snap-0a1b2c3d"
      - volumeName: /dev/sdb
        virtualName: ephemeral0  # CreateLaunchTemplate "VirtualName":"ephemeral0"
      - volumeName: /dev/sdc
        noDevice: true  # CreateLaunchTemplate "NoDevice":""
    ebsOptimized: true  # CreateLaunchTemplate "EbsOptimized":true
    enableDetailedMonitoring: true  # CreateLaunchTemplate "Monitoring":{"Enabled":true}
    metadataOptions:
      requireTokens: false  # CreateLaunchTemplate "HttpTokens":"optional"
      hopLimit: 3  # CreateLaunchTemplate "HttpPutResponseHopLimit":3
      ipv6: true  # CreateLaunchTemplate "HttpProtocolIpv6":"enabled"
    capacityReservation:
      resourceGroupARN: arn:aws:resource-groups:us-east-1:111122223333:group/held  # CreateLaunchTemplate group/held
    cpuOptions:
      coreCount: 1  # CreateLaunchTemplate "CoreCount":1
      threadsPerCore: 2  # CreateLaunchTemplate "ThreadsPerCore":2
    cpuCredits: unlimited  # CreateLaunchTemplate "CpuCredits":"unlimited"
    enclaveEnabled: true  # CreateLaunchTemplate "EnclaveOptions":{"Enabled":true}
    placement:
      groupName: spread  # CreateLaunchTemplate "GroupName":"spread"
      partitionNumber: 4  # CreateLaunchTemplate "PartitionNumber":4
      tenancy: host  # CreateLaunchTemplate "Tenancy":"host"
      hostResourceGroupARN: arn:aws:resource-groups:us-east-1:111122223333:group/hosts  # CreateLaunchTemplate group/hosts
    licenseARNs: [arn:aws:license-manager:us-east-1:111122223333:license-configuration:lic-1]  # CreateLaunchTemplate :lic-1
    kernelID: aki-0a1b2c3d  # CreateLaunchTemplate "KernelId":"aki-0a1b2c3d"
    ramDiskID: ari-0a1b2c3d  # CreateLaunchTemplate "RamDiskId":"ari-0a1b2c3d"
    disableApiTermination: true  # CreateLaunchTemplate "DisableApiTermination":true
    networkInterfaces:
      - description: Front  # CreateLaunchTemplate "Description":"Front"
        associatePublicIpAddress: false  # CreateLaunchTemplate "AssociatePublicIpAddress":false
        associateCarrierIpAddress: true  # CreateLaunchTemplate "AssociateCarrierIpAddress":true
        ipv4AddressCount: 5  # CreateLaunchTemplate "SecondaryPrivateIpAddressCount":5
        ipv6AddressCount: 6  # CreateLaunchTemplate "Ipv6AddressCount":6
      - networkCardIndex: 1  # CreateLaunchTemplate "NetworkCardIndex":1
        efa: true  # CreateLaunchTemplate "InterfaceType":"efa"
        securityGroupIDs: [sg-0fab0000]  # CreateLaunchTemplate sg-0fab0000

  - name: fast
    volumeThroughput: 201  # CreateLaunchTemplate "Throughput":201
