//! What a caller may choose about the code that is made.

use std::time::Duration;

/// Where the threads of a block run eight at a time, in vectors. That needs a block whose width is a multiple of 8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vectors {
    Never,
    /// In each part of a kernel where that is expected to be faster.
    #[default]
    WherePaying,
    /// Wherever they can.
    Always,
}

/// How to compile a module's kernels. No setting but the checks changes what a correct kernel computes.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub(crate) bounds_checks: bool,
    pub(crate) vectors: Vectors,
    pub(crate) optimize: bool,
    /// Set if the checker is on.
    pub(crate) hang_limit: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self { bounds_checks: true, vectors: Vectors::default(), optimize: true, hang_limit: None }
    }
}

impl Options {
    /// Drops the checks on the bounds and alignment of accesses.
    ///
    /// # Safety
    /// Every kernel that is launched from a module with these options must touch only memory that is valid for it to
    /// touch, as the host program's own code must.
    pub unsafe fn without_checks(self) -> Self {
        Self { bounds_checks: false, ..self }
    }

    /// Turns the checker on, and with it the checks on accesses. A launch that outlasts `hang_limit` is ended.
    pub fn with_checker(self, hang_limit: Duration) -> Self {
        Self { hang_limit: Some(hang_limit), bounds_checks: true, ..self }
    }

    pub fn with_vectors(self, vectors: Vectors) -> Self {
        Self { vectors, ..self }
    }

    /// Scalar code, from only the passes that cannot be left out. Tests compare other code with this.
    pub fn unoptimized(self) -> Self {
        Self { optimize: false, vectors: Vectors::Never, ..self }
    }

    pub(crate) fn has_checker(self) -> bool {
        self.hang_limit.is_some()
    }

    pub(crate) fn allows_vectors(self) -> bool {
        self.vectors != Vectors::Never && has_vectors()
    }
}

/// Whether the host has the instructions that vector code is made of. Some of them exist only on x86-64.
fn has_vectors() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
