//! One error for AWS and Kubernetes, sorted by whether trying again can help.

use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::SdkError};
use aws_smithy_types::error::{metadata::ProvideErrorMetadata, operation::BuildError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Throttling, a lost connection, a fault of the server, or a resource that is busy.
    Passing,
    /// The same request will fail until someone changes something.
    Permanent,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub class: Class,
    /// The service's own code, such as `ResourceNotFoundException`. For Kubernetes, the HTTP status.
    pub code: Option<String>,
    pub message: String,
}

/// Codes that come with a client-error status and still pass by themselves.
const PASSING_CODES: [&str; 19] = [
    "ConcurrentModification",
    "ConditionalRequestConflict",
    "DeleteConflict",
    "DependencyViolation",
    "ExpiredToken",
    "IncorrectState",
    "InvalidGroup.InUse",
    "OperationAbortedException",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestTimeout",
    "ResourceContention",
    "ResourceInUse",
    "ResourceInUseException",
    "ResourcePropagationDelayException",
    "ScalingActivityInProgress",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];

impl Error {
    pub fn passing(message: impl Into<String>) -> Self {
        Self { class: Class::Passing, code: None, message: message.into() }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self { class: Class::Permanent, code: None, message: message.into() }
    }

    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether the service surely did nothing.
    pub fn was_refused(&self) -> bool {
        self.code.as_deref().is_some_and(|code| self.class == Class::Permanent || PASSING_CODES.contains(&code))
    }

    /// Many failures share a code and differ only in their words.
    pub fn says(&self, code: &str, words: &str) -> bool {
        self.is(code) && self.message.contains(words)
    }

    /// Whether Kubernetes gave no answer, failed, or turned the caller away.
    pub fn is_api_out_of_reach(&self) -> bool {
        let turned_away = |code: &str| matches!(code, "401" | "403") || code.starts_with('5');
        self.message.starts_with("Kubernetes: ") && self.code.as_deref().is_none_or(turned_away)
    }

    /// Whether the service answered that the thing does not exist. A denied or failed read never counts.
    pub fn is_not_found(&self) -> bool {
        let by_code = |code: &str| code.contains("NotFound") || matches!(code, "NoSuchEntity" | "NoSuchKey" | "404");
        self.code.as_deref().is_some_and(by_code)
            || self.says("ClientException", "No cluster found for name")
            || self.says("ValidationError", "not found")
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E, HttpResponse>> for Error {
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        let type_name = std::any::type_name::<E>();
        let operation = type_name.rsplit("::").next().unwrap_or(type_name).trim_end_matches("Error");
        let (Some(code), Some(response)) = (error.code(), error.raw_response()) else {
            return Self::passing(format!("{operation}: {}", causes(&error)));
        };
        let status = response.status();
        let passing = status.is_server_error() || status.as_u16() == 429 || PASSING_CODES.contains(&code);
        Self {
            class: if passing { Class::Passing } else { Class::Permanent },
            code: Some(code.into()),
            message: format!("{operation}: {code}: {}", error.message().unwrap_or("no reason given")),
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            return Self::passing(format!("Kubernetes: {}", causes(&error)));
        };
        // A new access entry or role binding takes seconds to work, so 401 and 403 may pass too.
        let class =
            if matches!(status.code, 400 | 404 | 405 | 413 | 415 | 422) { Class::Permanent } else { Class::Passing };
        Self { class, code: Some(status.code.to_string()), message: format!("Kubernetes: {}", status.message) }
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        Self::permanent(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::permanent(format!("unreadable JSON: {error}"))
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub trait ResultExt<T> {
    /// Turns the failures that `expected` picks into `None`.
    fn unless(self, expected: impl FnOnce(&Error) -> bool) -> Result<Option<T>>;

    /// Turns "not found", and nothing else, into `None`.
    fn found(self) -> Result<Option<T>>;
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn unless(self, expected: impl FnOnce(&Error) -> bool) -> Result<Option<T>> {
        match self.map_err(Into::into) {
            Ok(value) => Ok(Some(value)),
            Err(error) if expected(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn found(self) -> Result<Option<T>> {
        self.unless(Error::is_not_found)
    }
}
