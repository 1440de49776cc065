//! What can be wrong with the geometry or the arguments of a launch.

use crate::error::Error;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLaunch {
    #[error("{passed} arguments were passed, but the kernel takes {takes}{last}")]
    ArgumentCount { passed: usize, takes: usize, last: String },
    #[error("{0} is null")]
    Null(String),
    #[error("slot {slot} of pExtras holds the unknown tag {tag:#x}; the tags are 1 (buffer), 2 (size) and 0 (end)")]
    UnknownTag { slot: usize, tag: usize },
    #[error("pExtras lacks the {0}; it must be: tag 1, the buffer, tag 2, a pointer to the size, tag 0")]
    MissingTag(&'static str),
    #[error("pExtras gives {passed} bytes of arguments, but the kernel takes {takes}")]
    ArgumentBytes { passed: u32, takes: usize },
    #[error("{member}{axis} is {value}, but must be from {least} to {most}")]
    Dimension { member: &'static str, axis: char, value: u32, least: u32, most: u32 },
    #[error("the block has {threads} threads, but the kernel allows {most}")]
    Threads { threads: u64, most: u32 },
    #[error("the block is {block:?}, but the kernel requires {required:?}")]
    RequiredBlock { block: [u32; 3], required: [u32; 3] },
    #[error("the grid is {grid:?}, but must be a multiple of the kernel's cluster size, {cluster:?}")]
    Cluster { grid: [u32; 3], cluster: [u32; 3] },
    #[error(
        "sharedMemBytes is {dynamic} and the kernel has {fixed} of its own, but a block can have {most} bytes of shared memory"
    )]
    Shared { dynamic: u32, fixed: u32, most: u32 },
}

impl From<BadLaunch> for Error {
    fn from(error: BadLaunch) -> Self {
        Self::refused(error)
    }
}
