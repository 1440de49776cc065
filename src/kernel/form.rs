//! A module or a kernel on one side: its compiled form, or the reason why there is none.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::error::{Error, Result};

pub enum Form<T> {
    /// It is compiled, or will be when it is first needed. A failure then is not final, since memory may be short.
    Possible {
        compiled: OnceLock<T>,
        compiling: Mutex<()>,
    },
    Impossible(Error),
}

impl<T> Form<T> {
    pub fn on_demand() -> Self {
        Self::Possible { compiled: OnceLock::new(), compiling: Mutex::default() }
    }

    #[inline]
    pub fn get_or_compile(&self, compile: impl FnOnce() -> Result<T>) -> Result<&T> {
        match self {
            Self::Possible { compiled, .. } if let Some(form) = compiled.get() => Ok(form),
            _ => self.compile(compile),
        }
    }

    /// Threads take turns, so that a module never gets two copies of its variables.
    #[cold]
    #[inline(never)]
    fn compile(&self, compile: impl FnOnce() -> Result<T>) -> Result<&T> {
        match self {
            Self::Possible { compiled, compiling } => {
                let _alone = compiling.lock();
                compiled.get().map(Ok).unwrap_or_else(|| compile().map(|made| compiled.get_or_init(|| made)))
            }
            Self::Impossible(reason) => Err(reason.clone()),
        }
    }

    #[inline]
    pub fn reason(&self) -> Option<&Error> {
        match self {
            Self::Possible { .. } => None,
            Self::Impossible(reason) => Some(reason),
        }
    }
}

impl<T> From<Result<T>> for Form<T> {
    fn from(attempt: Result<T>) -> Self {
        attempt
            .map_or_else(Self::Impossible, |made| Self::Possible { compiled: made.into(), compiling: Mutex::default() })
    }
}
