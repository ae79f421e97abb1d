AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Drover keeps Kubernetes clusters as their specs say, and moves pods before their nodes die.

Metadata:
  cfn-lint:
    config:
      # It takes the empty defaults for subnet IDs, which are used only when given.
      ignore_checks: [W1030]

Parameters:
  RolePath:
    Type: String
    Default: /drover/
    AllowedPattern: ^/([A-Za-z0-9_.-]+/)+$
    Description: IAM path of the roles that Drover makes. It adds the stack's name and the cluster's.
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: ARN of the boundary for every role that Drover makes. Empty uses the stack's own.
  PassableRoles:
    Type: CommaDelimitedList
    Default: ""
    Description: ARNs of existing roles that a spec may name for a cluster, a node group or an add-on.
  AdoptableClusters:
    Type: CommaDelimitedList
    Default: ""
    Description: Names of clusters that Drover did not make and that a spec may tend or adopt.
  Schedule:
    Type: String
    Default: rate(15 minutes)
    Description: How often every cluster is checked for drift and for nodes that are due.
  FunctionSubnets:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets with NAT for the functions. Needed to reach private or CIDR-limited endpoints.
  FunctionSecurityGroup:
    Type: String
    Default: ""
    Description: Security group of the functions, required with those subnets. Drover admits it to private endpoints.
  EgressCidrs:
    Type: CommaDelimitedList
    Default: ""
    Description: The NAT addresses of those subnets. Drover adds them to CIDR-limited public endpoints.
  AlarmTopic:
    Type: String
    Default: ""
    Description: ARN of an SNS topic for alarms.
  OutcomeTopic:
    Type: String
    Default: ""
    Description: ARN of an SNS topic in this region for outcomes, such as a refused spec or a drained node.
  CreateDashboard:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to make a CloudWatch dashboard.
  Architecture:
    Description: The processor that the functions were built for.
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]

Rules:
  # The condition is on the text, so that a default deployment does not depend on how a rule reads an empty list.
  ASecurityGroupNeedsSubnets:
    RuleCondition: !Not [!Equals [!Ref FunctionSecurityGroup, ""]]
    Assertions:
      - Assert: !Not [!Contains [!Ref FunctionSubnets, ""]]
        AssertDescription: FunctionSecurityGroup needs FunctionSubnets.

Conditions:
  OwnBoundary: !Equals [!Ref PermissionsBoundary, ""]
  HasPassableRoles: !Not [!Equals [!Join ["", !Ref PassableRoles], ""]]
  HasAdoptableClusters: !Not [!Equals [!Join ["", !Ref AdoptableClusters], ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref FunctionSubnets], ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopic, ""]]
  HasOutcomeTopic: !Not [!Equals [!Ref OutcomeTopic, ""]]
  HasDashboard: !Equals [!Ref CreateDashboard, "true"]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    MemorySize: 512
    Timeout: 120
    # A loop continues itself in a new execution, which Lambda would take for runaway recursion.
    RecursiveLoop: Allow
    LoggingConfig:
      LogGroup: !Ref Logs
    Environment:
      Variables:
        DROVER_SETTINGS: !GetAtt Settings.Value

Resources:
  # ---- Storage -----------------------------------------------------------------------------------------------------

  SpecBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      VersioningConfiguration: { Status: Enabled }
      NotificationConfiguration:
        EventBridgeConfiguration: { EventBridgeEnabled: true }
      PublicAccessBlockConfiguration:
        { BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true }

  StateBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      VersioningConfiguration: { Status: Enabled }
      LifecycleConfiguration:
        Rules:
          - Id: old-leases
            Status: Enabled
            Prefix: loops/
            NoncurrentVersionExpiration: { NoncurrentDays: 1 }
          - Id: old-charts
            Status: Enabled
            Prefix: charts/
            NoncurrentVersionExpiration: { NoncurrentDays: 30 }
          - Id: old-state
            Status: Enabled
            Prefix: clusters/
            NoncurrentVersionExpiration: { NoncurrentDays: 90 }
            ExpiredObjectDeleteMarker: true
      PublicAccessBlockConfiguration:
        { BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true }

  # Boot configurations hold a cluster's keys, so no function and neither policy for people may read them.
  BootBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      VersioningConfiguration: { Status: Enabled }
      PublicAccessBlockConfiguration:
        { BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true }

  # The functions get this value in their environment; the command line reads the parameter.
  Settings:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /drover/${AWS::StackName}/settings
      Type: String
      Value: !Sub
        - >-
          {"name": "${AWS::StackName}", "partition": "${AWS::Partition}", "account": "${AWS::AccountId}",
          "region": "${AWS::Region}", "specBucket": "${SpecBucket}", "stateBucket": "${StateBucket}",
          "bootBucket": "${BootBucket}",
          "queueUrl": "${Notices}", "rolePath": "${RolePath}", "boundary": "${BoundaryArn}",
          "passableRoles": "${Passable}", "adoptableClusters": "${Adoptable}",
          "securityGroup": "${FunctionSecurityGroup}", "egressCidrs": "${Egress}",
          "roles": {"reconcile": "${ReconcileRole.Arn}", "rotate": "${RotateRole.Arn}",
          "notice": "${NoticeRole.Arn}", "drain": "${DrainRole.Arn}"}}
        - BoundaryArn: !If [OwnBoundary, !Ref Boundary, !Ref PermissionsBoundary]
          Passable: !Join [",", !Ref PassableRoles]
          Adoptable: !Join [",", !Ref AdoptableClusters]
          Egress: !Join [",", !Ref EgressCidrs]

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /drover/${AWS::StackName}
      RetentionInDays: 30

  # ---- Notices about instances ---------------------------------------------------------------------------------------

  Notices:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # Short, so that a crashed batch returns well inside a two-minute spot warning.
      VisibilityTimeout: 15
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 40

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Notices, !Ref DeadLetters]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: "*"
            Condition:
              ArnEquals:
                aws:SourceArn: !GetAtt InstanceEvents.Arn

  InstanceEvents:
    Type: AWS::Events::Rule
    Properties:
      Description: Events that say an instance is going, or should
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type:
              - EC2 Spot Instance Interruption Warning
              - EC2 Instance Rebalance Recommendation
              - EC2 Capacity Reservation Instance Interruption Warning
              - Capacity Block Expiration Warning
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail:
              state: [stopping, stopped, shutting-down, terminated]
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance-launch Lifecycle Action, EC2 Instance-terminate Lifecycle Action]
            detail:
              LifecycleHookName: [{ prefix: drover- }]
          - source: [aws.health]
            detail-type: [AWS Health Event]
            detail:
              service: [EC2]
              eventTypeCategory: [scheduledChange]
      Targets:
        - Id: notices
          Arn: !GetAtt Notices.Arn
          DeadLetterConfig: { Arn: !GetAtt DeadLetters.Arn }

  # ---- Functions -----------------------------------------------------------------------------------------------------

  Intake:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: rust-cargolambda, BuildProperties: { Binary: intake } }
    Properties:
      Description: Accepts or refuses specs and requests, and starts the loops
      CodeUri: functions/intake
      Role: !GetAtt IntakeRole.Arn
      DeadLetterQueue: { Type: SQS, TargetArn: !GetAtt DeadLetters.Arn }
      Events:
        Upload:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.s3]
              detail-type: [Object Created]
              detail:
                bucket: { name: [!Ref SpecBucket] }
                object: { key: [{ prefix: specs/ }, { prefix: requests/ }] }
        Tick:
          Type: Schedule
          Properties:
            Schedule: !Ref Schedule

  Reconcile:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: rust-cargolambda, BuildProperties: { Binary: reconcile } }
    Properties:
      Description: Observes a cluster, plans, and starts every step that is ready
      CodeUri: functions/reconcile
      Role: !GetAtt ReconcileRole.Arn
      VpcConfig: !If
        - InVpc
        - { SubnetIds: !Ref FunctionSubnets, SecurityGroupIds: [!Ref FunctionSecurityGroup] }
        - !Ref AWS::NoValue

  Rotate:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: rust-cargolambda, BuildProperties: { Binary: rotate } }
    Properties:
      Description: Brings replacements for nodes that are due, and marks the old ones
      CodeUri: functions/rotate
      Role: !GetAtt RotateRole.Arn
      VpcConfig: !If
        - InVpc
        - { SubnetIds: !Ref FunctionSubnets, SecurityGroupIds: [!Ref FunctionSecurityGroup] }
        - !Ref AWS::NoValue

  Notice:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: rust-cargolambda, BuildProperties: { Binary: notice } }
    Properties:
      Description: Records why an instance must go, and cordons its node if that is urgent
      CodeUri: functions/notice
      Role: !GetAtt NoticeRole.Arn
      Timeout: 15
      VpcConfig: !If
        - InVpc
        - { SubnetIds: !Ref FunctionSubnets, SecurityGroupIds: [!Ref FunctionSecurityGroup] }
        - !Ref AWS::NoValue
      Events:
        Notices:
          Type: SQS
          Properties:
            Queue: !GetAtt Notices.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            # Leaves room for the loops in an account whose whole concurrency is 10.
            ScalingConfig: { MaximumConcurrency: 5 }

  Drain:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: rust-cargolambda, BuildProperties: { Binary: drain } }
    Properties:
      Description: Empties every marked node of a cluster
      CodeUri: functions/drain
      Role: !GetAtt DrainRole.Arn
      Timeout: 600
      VpcConfig: !If
        - InVpc
        - { SubnetIds: !Ref FunctionSubnets, SecurityGroupIds: [!Ref FunctionSecurityGroup] }
        - !Ref AWS::NoValue

  Render:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: rust-cargolambda, BuildProperties: { Binary: render } }
    Properties:
      Description: Renders a cluster's Helm charts, with no access to the cluster
      CodeUri: functions/render
      Role: !GetAtt RenderRole.Arn
      Layers: [!Ref Helm]
      # Helm holds a repository's whole index in memory.
      MemorySize: 2048
      Timeout: 300
      VpcConfig: !If
        - InVpc
        - { SubnetIds: !Ref FunctionSubnets, SecurityGroupIds: [!Ref FunctionSecurityGroup] }
        - !Ref AWS::NoValue

  Helm:
    Type: AWS::Serverless::LayerVersion
    Metadata: { BuildMethod: makefile }
    Properties:
      LayerName: !Sub ${AWS::StackName}-helm
      Description: The Helm program, pinned by checksum
      ContentUri: layers/helm
      RetentionPolicy: Delete

  # ---- Loops: the functions find them by name, since a reference would be circular -----------------------------------

  ReconcileLoop:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-reconcile
      DefinitionUri: loop.asl.json
      DefinitionSubstitutions: { Function: !GetAtt Reconcile.Arn }
      Policies:
        - LambdaInvokePolicy: { FunctionName: !Ref Reconcile }

  RotateLoop:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-rotate
      DefinitionUri: loop.asl.json
      DefinitionSubstitutions: { Function: !GetAtt Rotate.Arn }
      Policies:
        - LambdaInvokePolicy: { FunctionName: !Ref Rotate }

  DrainLoop:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-drain
      DefinitionUri: loop.asl.json
      DefinitionSubstitutions: { Function: !GetAtt Drain.Arn }
      Policies:
        - LambdaInvokePolicy: { FunctionName: !Ref Drain }

  RenderLoop:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-render
      DefinitionUri: loop.asl.json
      DefinitionSubstitutions: { Function: !GetAtt Render.Arn }
      Policies:
        - LambdaInvokePolicy: { FunctionName: !Ref Render }

  # ---- Rights of people ----------------------------------------------------------------------------------------------

  ReaderPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read-only rights for drover plan, status, outputs and kubeconfig
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetObject, s3:GetObjectVersion, s3:ListBucket, s3:ListBucketVersions]
            Resource:
              - !GetAtt SpecBucket.Arn
              - !Sub ${SpecBucket.Arn}/*
              - !GetAtt StateBucket.Arn
              # Not charts/, which holds the keys and passwords that charts generate.
              - !Sub ${StateBucket.Arn}/clusters/*
              - !Sub ${StateBucket.Arn}/loops/*
              - !Sub ${StateBucket.Arn}/pause.json
          - Effect: Allow
            Action: s3:ListBucketVersions
            Resource: !GetAtt BootBucket.Arn
          - Effect: Allow
            Action: ssm:GetParameter
            Resource:
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/drover/${AWS::StackName}/*
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
          - Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - autoscaling:DescribeLifecycleHooks
              - autoscaling:DescribeScalingActivities
              - ec2:DescribeAddresses
              - ec2:DescribeAvailabilityZones
              - ec2:DescribeImages
              - ec2:DescribeInstances
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeInstanceTypes
              - ec2:DescribeInternetGateways
              - ec2:DescribeLaunchTemplates
              - ec2:DescribeLaunchTemplateVersions
              - ec2:DescribeNatGateways
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeRouteTables
              - ec2:DescribeSecurityGroupRules
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSubnets
              - ec2:DescribeVpcAttribute
              - ec2:DescribeVpcEndpoints
              - ec2:DescribeVpcs
              - eks:DescribeAccessEntry
              - eks:DescribeAddon
              - eks:DescribeAddonVersions
              - eks:DescribeCluster
              - eks:DescribeClusterVersions
              - eks:DescribeNodegroup
              - eks:DescribePodIdentityAssociation
              - eks:DescribeUpdate
              - eks:ListAccessEntries
              - eks:ListAddons
              - eks:ListAssociatedAccessPolicies
              - eks:ListInsights
              - eks:ListNodegroups
              - eks:ListPodIdentityAssociations
              - elasticloadbalancing:DescribeListeners
              - elasticloadbalancing:DescribeLoadBalancers
              - elasticloadbalancing:DescribeTags
              - elasticloadbalancing:DescribeTargetGroupAttributes
              - elasticloadbalancing:DescribeTargetGroups
              - iam:GetInstanceProfile
              - iam:GetOpenIDConnectProvider
              - iam:GetRole
              - iam:GetRolePolicy
              - iam:ListAttachedRolePolicies
              - iam:ListInstanceProfiles
              - iam:ListRolePolicies
              - iam:ListRoles
              - kms:DescribeKey
              - kms:GetKeyPolicy
              - kms:GetKeyRotationStatus
              - kms:ListGrants
              - kms:ListKeys
              - kms:ListResourceTags
              - logs:DescribeLogGroups
              - logs:ListTagsForResource
              - route53:GetHostedZone
              - route53:ListResourceRecordSets
            Resource: "*"

  WriterPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: With the reader policy, rights for drover apply, rotate, pause and resume, but not destroy or release
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:PutObject
            Resource:
              - !Sub ${SpecBucket.Arn}/specs/*
              - !Sub ${SpecBucket.Arn}/manifests/*
              - !Sub ${SpecBucket.Arn}/requests/operate/*

  # ---- Rights of the functions ---------------------------------------------------------------------------------------

  FunctionPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What every Drover function needs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn
          - Effect: Allow
            Action: [s3:GetObject, s3:ListBucket]
            Resource: [!GetAtt StateBucket.Arn, !Sub "${StateBucket.Arn}/*"]
          - Effect: Allow
            Action: states:StartExecution
            Resource:
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-reconcile
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-rotate
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-drain
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-render
          - Effect: Allow
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            Condition:
              StringEquals: { events:source: drover }
          - Effect: Allow
            Action: eks:DescribeCluster
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/*
          - !If
            - InVpc
            - Effect: Allow
              Action:
                - ec2:AssignPrivateIpAddresses
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
            - !Ref AWS::NoValue
          - Sid: NothingOfAnotherStack
            Effect: Deny
            NotAction: [eks:Describe*, eks:List*, iam:Get*, iam:List*, kms:Describe*, kms:Get*, kms:List*, logs:List*]
            Resource: "*"
            Condition:
              "Null": { aws:ResourceTag/drover.dev/stack: "false" }
              StringNotEquals: { aws:ResourceTag/drover.dev/stack: !Ref AWS::StackName }

  ApiBalancerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What reconcile needs for the load balancer and name of a control plane on EC2
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: CreateTaggedAsOurs
            Effect: Allow
            Action:
              - elasticloadbalancing:CreateListener
              - elasticloadbalancing:CreateLoadBalancer
              - elasticloadbalancing:CreateTargetGroup
            Resource: "*"
            Condition:
              StringEquals: { aws:RequestTag/drover.dev/stack: !Ref AWS::StackName }
          - Effect: Allow
            Action: elasticloadbalancing:AddTags
            Resource: "*"
            Condition:
              StringEquals: { elasticloadbalancing:CreateAction: [CreateListener, CreateLoadBalancer, CreateTargetGroup] }
          - Sid: ChangeWhatIsOurs
            Effect: Allow
            Action:
              - elasticloadbalancing:AddTags
              - elasticloadbalancing:DeleteLoadBalancer
              - elasticloadbalancing:DeleteTargetGroup
              - elasticloadbalancing:ModifyListener
              - elasticloadbalancing:ModifyTargetGroup
              - elasticloadbalancing:ModifyTargetGroupAttributes
              - elasticloadbalancing:RemoveTags
              - elasticloadbalancing:SetSecurityGroups
              - elasticloadbalancing:SetSubnets
            Resource: "*"
            Condition:
              StringEquals: { aws:ResourceTag/drover.dev/stack: !Ref AWS::StackName }
          # Elastic Load Balancing reads these in its caller's name.
          - Effect: Allow
            Action: [ec2:DescribeAccountAttributes, ec2:GetSecurityGroupsForVpc]
            Resource: "*"
          - Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: "*"
            Condition:
              StringEquals: { iam:AWSServiceName: elasticloadbalancing.amazonaws.com }
          - Effect: Allow
            Action: route53:ChangeResourceRecordSets
            Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/*
            Condition:
              ForAllValues:StringEquals: { route53:ChangeResourceRecordSetsRecordTypes: [CNAME] }

  IntakeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [!Ref FunctionPolicy, !Ref ReaderPolicy]
      Policies:
        - PolicyName: intake
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:PutObject
                Resource: [!Sub "${StateBucket.Arn}/clusters/*/record.json", !Sub "${StateBucket.Arn}/pause.json"]
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt DeadLetters.Arn

  ReconcileRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [!Ref FunctionPolicy, !Ref ReaderPolicy, !Ref ApiBalancerPolicy]
      Policies:
        - PolicyName: state
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:PutObject
                Resource: [!Sub "${StateBucket.Arn}/loops/*", !Sub "${StateBucket.Arn}/clusters/*/inventory.json"]
        - PolicyName: identity
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: RolesOnlyWithinTheBoundary
                Effect: Allow
                Action: [iam:AttachRolePolicy, iam:CreateRole, iam:PutRolePermissionsBoundary, iam:PutRolePolicy]
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role${RolePath}${AWS::StackName}/*
                Condition:
                  StringEquals:
                    iam:PermissionsBoundary: !If [OwnBoundary, !Ref Boundary, !Ref PermissionsBoundary]
              - Effect: Allow
                Action:
                  - iam:AddRoleToInstanceProfile
                  - iam:CreateInstanceProfile
                  - iam:DeleteInstanceProfile
                  - iam:DeleteRole
                  - iam:DeleteRolePolicy
                  - iam:DetachRolePolicy
                  - iam:PassRole
                  - iam:RemoveRoleFromInstanceProfile
                  - iam:TagInstanceProfile
                  - iam:TagRole
                  - iam:UntagInstanceProfile
                  - iam:UntagRole
                  - iam:UpdateAssumeRolePolicy
                Resource:
                  - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role${RolePath}${AWS::StackName}/*
                  - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile${RolePath}${AWS::StackName}/*
              - !If
                - HasPassableRoles
                - { Effect: Allow, Action: "iam:PassRole", Resource: !Ref PassableRoles }
                - !Ref AWS::NoValue
              - Effect: Allow
                Action:
                  - iam:AddClientIDToOpenIDConnectProvider
                  - iam:CreateOpenIDConnectProvider
                  - iam:DeleteOpenIDConnectProvider
                  - iam:RemoveClientIDFromOpenIDConnectProvider
                  - iam:TagOpenIDConnectProvider
                  - iam:UntagOpenIDConnectProvider
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/oidc*.${AWS::Region}.*
              - Sid: FirstUseOfAServiceInTheAccount
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition:
                  StringEquals:
                    iam:AWSServiceName:
                      [autoscaling.amazonaws.com, eks.amazonaws.com, eks-nodegroup.amazonaws.com, spot.amazonaws.com]
        - PolicyName: resources
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CreateTaggedAsOurs
                Effect: Allow
                Action:
                  - autoscaling:CreateAutoScalingGroup
                  - eks:CreateAccessEntry
                  - eks:CreateAddon
                  - eks:CreateCluster
                  - eks:CreateNodegroup
                  - eks:CreatePodIdentityAssociation
                  - kms:CreateKey
                  - kms:TagResource
                Resource: "*"
                Condition:
                  StringEquals: { aws:RequestTag/drover.dev/stack: !Ref AWS::StackName }
              - Sid: ChangeWhatIsOurs
                Effect: Allow
                Action:
                  - autoscaling:AttachLoadBalancerTargetGroups
                  - autoscaling:DeleteAutoScalingGroup
                  - autoscaling:DetachLoadBalancerTargetGroups
                  - autoscaling:ResumeProcesses
                  - autoscaling:SuspendProcesses
                  - autoscaling:UpdateAutoScalingGroup
                  - ec2:AssociateRouteTable
                  - ec2:AttachInternetGateway
                  - ec2:CreateLaunchTemplateVersion
                  - ec2:CreateRoute
                  - ec2:DeleteInternetGateway
                  - ec2:DeleteLaunchTemplate
                  - ec2:DeleteNatGateway
                  - ec2:DeleteRouteTable
                  - ec2:DeleteSubnet
                  - ec2:DeleteVpc
                  - ec2:DeleteVpcEndpoints
                  - ec2:DetachInternetGateway
                  - ec2:ModifySubnetAttribute
                  - ec2:ModifyVpcAttribute
                  - ec2:ModifyVpcEndpoint
                  - ec2:ReleaseAddress
                  - ec2:ReplaceRoute
                  - eks:AssociateAccessPolicy
                  - eks:AssociateEncryptionConfig
                  - eks:DeleteAccessEntry
                  - eks:DeleteAddon
                  - eks:DeleteCluster
                  - eks:DeleteNodegroup
                  - eks:DeletePodIdentityAssociation
                  - eks:DisassociateAccessPolicy
                  - eks:UpdateAccessEntry
                  - eks:UpdateAddon
                  - eks:UpdateClusterConfig
                  - eks:UpdateClusterVersion
                  - eks:UpdateNodegroupConfig
                  - eks:UpdatePodIdentityAssociation
                  - kms:CancelKeyDeletion
                  - kms:EnableKey
                  - kms:ScheduleKeyDeletion
                  - kms:TagResource
                  - kms:UntagResource
                Resource: "*"
                Condition:
                  StringEquals: { aws:ResourceTag/drover.dev/stack: !Ref AWS::StackName }
              - !If
                - HasAdoptableClusters
                - Sid: EnableAccessEntries
                  Effect: Allow
                  Action: eks:UpdateClusterConfig
                  Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/*
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:drover/${AWS::StackName}/*
              # These also touch what carries no tag of ours: the user's VPC and keys, and what EKS and the CNI make.
              - Sid: WorkInSharedPlaces
                Effect: Allow
                Action:
                  - autoscaling:CreateOrUpdateTags
                  - autoscaling:DeleteLifecycleHook
                  - autoscaling:DeleteTags
                  - autoscaling:PutLifecycleHook
                  - ec2:AllocateAddress
                  - ec2:AuthorizeSecurityGroupEgress
                  - ec2:AuthorizeSecurityGroupIngress
                  - ec2:CreateInternetGateway
                  - ec2:CreateLaunchTemplate
                  - ec2:CreateNatGateway
                  - ec2:CreateRouteTable
                  - ec2:CreateSecurityGroup
                  - ec2:CreateSubnet
                  - ec2:CreateTags
                  - ec2:CreateVpc
                  - ec2:CreateVpcEndpoint
                  - ec2:DeleteNetworkInterface
                  - ec2:DeleteSecurityGroup
                  - ec2:DeleteTags
                  - ec2:DisassociateRouteTable
                  - ec2:ReplaceRouteTableAssociation
                  - ec2:RevokeSecurityGroupEgress
                  - ec2:RevokeSecurityGroupIngress
                  - ec2:UpdateSecurityGroupRuleDescriptionsEgress
                  - ec2:UpdateSecurityGroupRuleDescriptionsIngress
                  - eks:TagResource
                  - eks:UntagResource
                  - kms:CreateAlias
                  - kms:DeleteAlias
                Resource: "*"
              # EKS and Auto Scaling check that their caller could launch the template itself.
              - Sid: UseLaunchTemplates
                Effect: Allow
                Action: [ec2:DescribeKeyPairs, ec2:RunInstances]
                Resource: "*"
              # EKS makes this grant in its caller's name, and not with `kms:GrantIsForAWSResource`. Rotation is turned
              # on at once, and a new key's tags may take five minutes to count.
              - Sid: EncryptSecrets
                Effect: Allow
                Action: [kms:CreateGrant, kms:EnableKeyRotation]
                Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
              - Sid: ControlPlaneLogs
                Effect: Allow
                Action:
                  - logs:CreateLogGroup
                  - logs:DeleteLogGroup
                  - logs:DeleteRetentionPolicy
                  - logs:PutRetentionPolicy
                  - logs:TagResource
                  - logs:UntagResource
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/eks/*

  RotateRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [!Ref FunctionPolicy]
      Policies:
        - PolicyName: rotate
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - !If
                - HasAdoptableClusters
                - Sid: TendExistingClusters
                  Effect: Allow
                  Action:
                    - autoscaling:SetDesiredCapacity
                    - autoscaling:TerminateInstanceInAutoScalingGroup
                    - autoscaling:UpdateAutoScalingGroup
                    - eks:UpdateNodegroupConfig
                  Resource: "*"
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:drover/${AWS::StackName}/*
              - Effect: Allow
                Action: [s3:DeleteObject, s3:PutObject]
                Resource:
                  - !Sub ${StateBucket.Arn}/loops/*
                  - !Sub ${StateBucket.Arn}/clusters/*/causes/*
                  - !Sub ${StateBucket.Arn}/clusters/*/ledger.json
                  - !Sub ${StateBucket.Arn}/clusters/*/roster.json
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeScalingActivities
                  - ec2:DescribeImages
                  - ec2:DescribeInstances
                  - eks:DescribeNodegroup
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              - Effect: Allow
                Action: ssm:GetParameter
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - Sid: ResizeWhatIsOurs
                Effect: Allow
                Action:
                  - autoscaling:SetDesiredCapacity
                  - autoscaling:TerminateInstanceInAutoScalingGroup
                  - autoscaling:UpdateAutoScalingGroup
                  - eks:UpdateNodegroupConfig
                Resource: "*"
                Condition:
                  StringEquals: { aws:ResourceTag/drover.dev/stack: !Ref AWS::StackName }

  NoticeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [!Ref FunctionPolicy]
      Policies:
        - PolicyName: notice
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - !If
                - HasAdoptableClusters
                - Sid: TendExistingClusters
                  Effect: Allow
                  Action:
                    - autoscaling:CompleteLifecycleAction
                  Resource: "*"
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:drover/${AWS::StackName}/*
              - Effect: Allow
                Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt Notices.Arn
              - Effect: Allow
                Action: s3:PutObject
                Resource:
                  - !Sub ${StateBucket.Arn}/clusters/*/causes/*
                  - !Sub ${StateBucket.Arn}/clusters/*/launches/*
              - Effect: Allow
                Action: ec2:DescribeInstances
                Resource: "*"
              - Effect: Allow
                Action: autoscaling:CompleteLifecycleAction
                Resource: "*"
                Condition:
                  StringEquals: { aws:ResourceTag/drover.dev/stack: !Ref AWS::StackName }

  DrainRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [!Ref FunctionPolicy]
      Policies:
        - PolicyName: drain
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - !If
                - HasAdoptableClusters
                - Sid: TendExistingClusters
                  Effect: Allow
                  Action:
                    - autoscaling:CompleteLifecycleAction
                    - autoscaling:RecordLifecycleActionHeartbeat
                    - autoscaling:TerminateInstanceInAutoScalingGroup
                  Resource: "*"
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:drover/${AWS::StackName}/*
              - Effect: Allow
                Action: [s3:DeleteObject, s3:PutObject]
                Resource:
                  - !Sub ${StateBucket.Arn}/loops/*
                  - !Sub ${StateBucket.Arn}/clusters/*/causes/*
                  - !Sub ${StateBucket.Arn}/clusters/*/drains.json
                  - !Sub ${StateBucket.Arn}/clusters/*/launches/*
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeLifecycleHooks
                  - ec2:DescribeInstances
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              - Effect: Allow
                Action:
                  - autoscaling:CompleteLifecycleAction
                  - autoscaling:RecordLifecycleActionHeartbeat
                  - autoscaling:TerminateInstanceInAutoScalingGroup
                Resource: "*"
                Condition:
                  StringEquals: { aws:ResourceTag/drover.dev/stack: !Ref AWS::StackName }

  RenderRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: [!Ref FunctionPolicy]
      Policies:
        - PolicyName: render
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:PutObject
                Resource:
                  - !Sub ${StateBucket.Arn}/charts/*
                  - !Sub ${StateBucket.Arn}/clusters/*/charts.json
                  - !Sub ${StateBucket.Arn}/loops/*/render.*

  # ---- The most that a role made from a spec may do ------------------------------------------------------------------

  Boundary:
    Type: AWS::IAM::ManagedPolicy
    Condition: OwnBoundary
    # The roles of released clusters keep using it.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Description: What EKS, nodes and the preset controllers need
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Resource: "*"
            Action:
              - acm:DescribeCertificate
              - acm:ListCertificates
              - autoscaling:Describe*
              - autoscaling:SetDesiredCapacity
              - autoscaling:TerminateInstanceInAutoScalingGroup
              - cloudwatch:PutMetricData
              - cognito-idp:DescribeUserPoolClient
              - ec2:*NetworkInterface*
              - ec2:*SecurityGroupIngress
              - ec2:Assign*Addresses
              - ec2:AssociateTrunkInterface
              - ec2:AttachVolume
              - ec2:CopyVolumes
              - ec2:CreateSecurityGroup
              - ec2:CreateSnapshot
              - ec2:CreateTags
              - ec2:CreateVolume
              - ec2:DeleteSecurityGroup
              - ec2:DeleteSnapshot
              - ec2:DeleteTags
              - ec2:DeleteVolume
              - ec2:Describe*
              - ec2:DetachVolume
              - ec2:DisassociateTrunkInterface
              - ec2:EnableFastSnapshotRestores
              - ec2:GetCoipPoolUsage
              - ec2:GetInstanceTypesFromInstanceRequirements
              - ec2:GetSecurityGroupsForVpc
              - ec2:ModifyVolume
              - ec2:Unassign*Addresses
              - ec2messages:*
              - ecr:BatchCheckLayerAvailability
              - ecr:BatchGetImage
              - ecr:BatchImportUpstreamImage
              - ecr:Describe*
              - ecr:Get*
              - ecr:List*
              - eks:DescribeCluster
              - eks:DescribeNodegroup
              - eks-auth:AssumeRoleForPodIdentity
              - elasticloadbalancing:*
              - iam:GetServerCertificate
              - iam:ListServerCertificates
              - kms:DescribeKey
              - logs:CreateLogGroup
              - logs:CreateLogStream
              - logs:Describe*
              - logs:PutLogEvents
              - route53:ChangeResourceRecordSets
              - route53:GetChange
              - route53:List*
              - shield:*Protection
              - shield:GetSubscriptionState
              - ssm:DescribeAssociation
              - ssm:DescribeDocument
              - ssm:GetDeployablePatchSnapshotForInstance
              - ssm:GetDocument
              - ssm:GetManifest
              - ssm:List*Associations
              - ssm:PutComplianceItems
              - ssm:PutConfigurePackageResult
              - ssm:PutInventory
              - ssm:Update*AssociationStatus
              - ssm:UpdateInstanceInformation
              - ssmmessages:*
              - waf-regional:*ssociateWebACL
              - waf-regional:GetWebACL*
              - wafv2:*ssociateWebACL
              - wafv2:GetWebACL*
          - Sid: RegistryCredentials
            Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:drover-registries/${AWS::StackName}/*
          - Sid: OnlyItsOwnBootConfiguration
            Effect: Allow
            Action: s3:GetObjectVersion
            Resource: !Join ["/", [!GetAtt BootBucket.Arn, "${aws:PrincipalTag/drover.dev/boot}"]]
          - Sid: KeysOnlyForDisks
            Effect: Allow
            Action: [kms:CreateGrant, kms:Decrypt, kms:Encrypt, kms:GenerateDataKey*, kms:ReEncrypt*]
            Resource: "*"
            Condition:
              StringLike: { kms:ViaService: ec2.* }
          # Only EKS can assume the role of this name. A boundary also caps what a KMS grant gives.
          - Sid: OnlyForTheControlPlane
            Effect: Allow
            Action:
              - autoscaling:UpdateAutoScalingGroup
              - ec2:CreateRoute
              - ec2:DeleteRoute
              - ec2:ModifyInstanceAttribute
              - kms:Decrypt
              - kms:Encrypt
              - kms:ListGrants
            Resource: "*"
            Condition:
              StringEquals: { aws:PrincipalTag/drover.dev/name: cluster }
          - Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: "*"
            Condition:
              StringEquals: { iam:AWSServiceName: elasticloadbalancing.amazonaws.com }
          - Sid: OwnershipCannotBeForged
            Effect: Deny
            Action: [ec2:CreateTags, ec2:DeleteTags]
            Resource: "*"
            Condition:
              ForAnyValue:StringLike: { aws:TagKeys: drover.dev/* }
          # With no keys, this call deletes every tag.
          - Sid: OwnershipCannotBeErased
            Effect: Deny
            Action: ec2:DeleteTags
            Resource: "*"
            Condition:
              "Null": { aws:TagKeys: "true" }
          - Sid: NothingOfAnotherStack
            Effect: Deny
            Action: "*"
            Resource: "*"
            Condition:
              "Null": { aws:ResourceTag/drover.dev/stack: "false" }
              StringNotEquals: { aws:ResourceTag/drover.dev/stack: !Ref AWS::StackName }
          # Clusters may share a VPC that Drover built for one of them, but not their machines.
          - Sid: NoMachineOfAnotherCluster
            Effect: Deny
            Action:
              - autoscaling:*
              - ec2:AttachNetworkInterface
              - ec2:AttachVolume
              - ec2:CopyVolumes
              - ec2:CreateSnapshot
              - ec2:DetachVolume
              - ec2:ModifyInstanceAttribute
              - ec2:ModifyVolume
            Resource: "*"
            Condition:
              "Null": { aws:ResourceTag/drover.dev/cluster: "false" }
              StringNotEquals: { aws:ResourceTag/drover.dev/cluster: "${aws:PrincipalTag/drover.dev/cluster}" }

  # ---- Alarms --------------------------------------------------------------------------------------------------------

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        An event could not be handled. Run `aws sqs receive-message --queue-url ${DeadLetters}` to read it.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt DeadLetters.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  OverdueNodeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A node is past its lifetime. Run `drover status --stack ${AWS::StackName}` to see what blocks it.
      Namespace: Drover
      MetricName: OverdueNodes
      Dimensions: [{ Name: Stack, Value: !Ref AWS::StackName }]
      Statistic: Maximum
      Period: 1800
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  MissedDeadlineAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A pod was still running when its machine's time was up. Run
        `drover status CLUSTER --stack ${AWS::StackName}` for the report.
      Namespace: Drover
      MetricName: MissedDeadlines
      Dimensions: [{ Name: Stack, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  BlockedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A cluster cannot reach its spec, or a drain cannot finish. Run `drover status --stack ${AWS::StackName}`
        to see why.
      Namespace: Drover
      MetricName: Blocked
      Dimensions: [{ Name: Stack, Value: !Ref AWS::StackName }]
      Statistic: Maximum
      Period: 1800
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  UnreachableApiAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A cluster's API does not answer Drover, so its nodes would not be drained. Run
        `aws logs tail ${Logs} --since 1h --filter-pattern ERROR` to see which, and why.
      Namespace: Drover
      MetricName: Unreachable
      Dimensions: [{ Name: Stack, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      Threshold: 9
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  StuckLoopAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A cluster has been waiting on AWS for three hours. Run `drover status --stack ${AWS::StackName}`
        to see for what.
      Namespace: Drover
      MetricName: WaitingOnAws
      Dimensions: [{ Name: Stack, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 12
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  ReconcileFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The reconcile loop failed, and its retries did not help. Run
        `aws logs tail ${Logs} --since 1h --filter-pattern ERROR` to see why.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{ Name: StateMachineArn, Value: !Ref ReconcileLoop }]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  RotateFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The rotate loop failed, and its retries did not help. Run
        `aws logs tail ${Logs} --since 1h --filter-pattern ERROR` to see why.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{ Name: StateMachineArn, Value: !Ref RotateLoop }]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  DrainFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The drain loop failed, and its retries did not help. Run
        `aws logs tail ${Logs} --since 1h --filter-pattern ERROR` to see why.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{ Name: StateMachineArn, Value: !Ref DrainLoop }]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  RenderFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The render loop failed, and its retries did not help. Run
        `aws logs tail ${Logs} --since 1h --filter-pattern ERROR` to see why.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{ Name: StateMachineArn, Value: !Ref RenderLoop }]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  # ---- Outcomes and the dashboard ------------------------------------------------------------------------------------

  Outcomes:
    Type: AWS::Events::Rule
    Condition: HasOutcomeTopic
    Properties:
      Description: Sends what became of uploads, clusters and drains to the outcome topic
      EventPattern:
        source: [drover]
        detail:
          stack: [!Ref AWS::StackName]
      Targets:
        - Id: topic
          Arn: !Ref OutcomeTopic
          RoleArn: !GetAtt OutcomesRole.Arn

  # With a role, the topic's own policy needs no change.
  OutcomesRole:
    Type: AWS::IAM::Role
    Condition: HasOutcomeTopic
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: events.amazonaws.com }, Action: "sts:AssumeRole" }]
      Policies:
        - PolicyName: publish
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{ Effect: Allow, Action: "sns:Publish", Resource: !Ref OutcomeTopic }]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      # All regions share one list of dashboards.
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"start": "-P1D", "widgets": [
          {"type": "alarm", "width": 24, "height": 3, "properties": {"title": "Alarms", "alarms": [
            "${DeadLettersAlarm.Arn}", "${OverdueNodeAlarm.Arn}", "${MissedDeadlineAlarm.Arn}",
            "${BlockedAlarm.Arn}", "${UnreachableApiAlarm.Arn}", "${StuckLoopAlarm.Arn}",
            "${ReconcileFailedAlarm.Arn}", "${RotateFailedAlarm.Arn}", "${DrainFailedAlarm.Arn}",
            "${RenderFailedAlarm.Arn}"]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Drains", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["Drover", "DrainedNodes", "Stack", "${AWS::StackName}"],
              ["Drover", "MissedDeadlines", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Needs a person", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
              ["Drover", "Blocked", "Stack", "${AWS::StackName}"],
              ["Drover", "OverdueNodes", "Stack", "${AWS::StackName}"],
              ["Drover", "Unreachable", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Oldest unhandled notice (s)", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${Notices.QueueName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Invocations", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["AWS/Lambda", "Invocations", "FunctionName", "${Intake}", {"label": "intake"}],
              ["AWS/Lambda", "Invocations", "FunctionName", "${Reconcile}", {"label": "reconcile"}],
              ["AWS/Lambda", "Invocations", "FunctionName", "${Rotate}", {"label": "rotate"}],
              ["AWS/Lambda", "Invocations", "FunctionName", "${Notice}", {"label": "notice"}],
              ["AWS/Lambda", "Invocations", "FunctionName", "${Drain}", {"label": "drain"}],
              ["AWS/Lambda", "Invocations", "FunctionName", "${Render}", {"label": "render"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Errors", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${Intake}", {"label": "intake"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${Reconcile}", {"label": "reconcile"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${Rotate}", {"label": "rotate"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${Notice}", {"label": "notice"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${Drain}", {"label": "drain"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${Render}", {"label": "render"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Throttles", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["AWS/Lambda", "Throttles", "FunctionName", "${Intake}", {"label": "intake"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Reconcile}", {"label": "reconcile"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Rotate}", {"label": "rotate"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Notice}", {"label": "notice"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Drain}", {"label": "drain"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Render}", {"label": "render"}]]}},
          {"type": "log", "width": 24, "height": 8, "properties": {
            "title": "Warnings and errors", "region": "${AWS::Region}", "view": "table",
            "query": "SOURCE '${Logs}' | filter level in ['WARN', 'ERROR'] | fields @timestamp, coalesce(cluster, span.cluster) as name, message, error | sort @timestamp desc | limit 50"}}
        ]}

Outputs:
  SpecBucket:
    Description: Upload specs here, as specs/<cluster>.yaml
    Value: !Ref SpecBucket
  StateBucket:
    Description: Drover's own records
    Value: !Ref StateBucket
  BootBucket:
    Description: Upload the boot configurations of ec2 clusters here, as <cluster>/<file>
    Value: !Ref BootBucket
  NoticeQueue:
    Description: The queue of events about instances
    Value: !Ref Notices
  DeadLetterQueue:
    Description: Events that could not be handled
    Value: !Ref DeadLetters
  ReaderPolicy:
    Description: Attach to those who plan and read status
    Value: !Ref ReaderPolicy
  WriterPolicy:
    Description: Attach, with the reader policy, to those who apply specs
    Value: !Ref WriterPolicy
