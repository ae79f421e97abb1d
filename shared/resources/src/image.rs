//! Which of AWS's images a group needs.

use drover_spec::{System, Version};

/// What an instance type asks of its image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub arm: bool,
    pub accelerator: Option<Accelerator>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Nvidia,
    Neuron,
}

#[derive(Clone, Copy, Debug)]
pub struct ImageKind {
    pub system: System,
    pub hardware: Hardware,
    pub version: Version,
}

impl ImageKind {
    /// EKS's name for it.
    pub fn ami_type(self) -> String {
        let architecture = if self.hardware.arm { "ARM_64" } else { "x86_64" };
        match self.system {
            System::AmazonLinux => format!("AL2023_{architecture}_{}", self.flavour().to_uppercase()),
            System::Bottlerocket if self.is_nvidia() => format!("BOTTLEROCKET_{architecture}_NVIDIA"),
            System::Bottlerocket => format!("BOTTLEROCKET_{architecture}"),
            System::Windows { year, edition } => format!("WINDOWS_{}_{year}_x86_64", edition.to_uppercase()),
        }
    }

    /// The public SSM parameter with the newest image's ID.
    pub fn id_parameter(self) -> String {
        format!("{}/image_id", self.parameters())
    }

    /// The one with its release, as managed groups name it. Windows has none.
    pub fn release_parameter(self) -> Option<String> {
        match self.system {
            System::AmazonLinux => Some(format!("{}/release_version", self.parameters())),
            System::Bottlerocket => Some(format!("{}/image_version", self.parameters())),
            System::Windows { .. } => None,
        }
    }

    fn parameters(self) -> String {
        let (version, flavour) = (self.version, self.flavour());
        let architecture = if self.hardware.arm { "arm64" } else { "x86_64" };
        let variant = if self.is_nvidia() { "-nvidia" } else { "" };
        match self.system {
            System::AmazonLinux => format!(
                "/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{architecture}/{flavour}/recommended"
            ),
            System::Bottlerocket => {
                format!("/aws/service/bottlerocket/aws-k8s-{version}{variant}/{architecture}/latest")
            }
            System::Windows { year, edition } => {
                format!(
                    "/aws/service/ami-windows-latest/Windows_Server-{year}-English-{edition}-EKS_Optimized-{version}"
                )
            }
        }
    }

    fn flavour(self) -> &'static str {
        match self.hardware.accelerator {
            None => "standard",
            Some(Accelerator::Nvidia) => "nvidia",
            Some(Accelerator::Neuron) => "neuron",
        }
    }

    fn is_nvidia(self) -> bool {
        self.hardware.accelerator == Some(Accelerator::Nvidia)
    }
}
