//! Messages that may come with no context current: what softcuda lacks, and why a library did not load.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Mutex;

use crate::context::{Context, current};
use crate::error::Error;
use crate::lock;
use crate::settings::{self, Verbosity};

fn is_wanted() -> bool {
    match Context::of(current::get()) {
        Ok(context) => context.engine.prints(),
        Err(_) => Verbosity::read() != Verbosity::Never,
    }
}

pub fn error(message: &str) {
    if is_wanted() {
        settings::print("error", message);
    }
}

/// A framework may make the same call for each launch, and carry on without it.
pub fn warn_once(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if is_wanted() && lock(&SAID).insert(message.to_owned()) {
        settings::print("warning", message);
    }
}

/// Names a call, or a way of calling it, that softcuda lacks. The error code alone would not tell which it was.
pub fn unsupported(what: impl Display) -> Error {
    warn_once(&format!("{what} is not supported"));
    Error::NotSupported
}
