//! Why a module or a kernel gets no code.

use cuvee_ptx::ErrorKind;

/// Why a module did not load, or one of its kernels cannot run. The message starts with the line and column, where there is one.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CompileError {
    /// The text is not valid PTX.
    #[error("{0}")]
    Invalid(String),
    /// The PTX uses something that cannot run here, which the message names.
    #[error("{0}")]
    Unsupported(String),
    /// The host has no memory for the module's code or variables.
    #[error("{0}")]
    OutOfMemory(String),
}

impl From<cuvee_ptx::Error> for CompileError {
    fn from(error: cuvee_ptx::Error) -> Self {
        match error.kind {
            ErrorKind::Invalid => Self::Invalid(error.to_string()),
            ErrorKind::Unsupported => Self::Unsupported(error.to_string()),
            ErrorKind::OutOfMemory => Self::OutOfMemory(error.to_string()),
        }
    }
}
