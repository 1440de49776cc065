//! Errors, and the places they point to.

use std::fmt;

/// A place in the text. Both numbers count from 1, and a column counts bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text is not PTX, or is beyond a [limit](crate::limits).
    Invalid,
    /// The text may be valid, but the IR has no form for it.
    Unsupported,
    /// The text is within the limits, but the host has too little memory for it.
    OutOfMemory,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{position}: {message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub position: Position,
    pub message: String,
}

impl Position {
    pub(crate) fn invalid(self, message: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Invalid, position: self, message: message.into() }
    }

    pub(crate) fn out_of_memory(self) -> Error {
        let message = "the host has no memory for a module this large".to_owned();
        Error { kind: ErrorKind::OutOfMemory, position: self, message }
    }

    /// `what` names the feature. It is cut short, since every kernel that reaches it gets a copy.
    pub(crate) fn unsupported(self, what: impl fmt::Display) -> Error {
        let message = format!("{:.1000} is not supported", what.to_string());
        Error { kind: ErrorKind::Unsupported, position: self, message }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
