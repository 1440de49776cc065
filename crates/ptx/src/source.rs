//! The `.file` and `.loc` directives, which say where in the programmer's source each line of PTX came from.

use std::collections::BTreeMap;

/// A place in a source file. A line or column of 0 is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourcePlace {
    /// The number that `.file` gave the file.
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    pub place: SourcePlace,
    /// The call whose inlining put the code here.
    pub inlined_at: Option<SourcePlace>,
}

#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    /// Each name as written, without its quotes.
    pub(crate) files: BTreeMap<u32, String>,
    /// What holds from each line of the PTX on, in order. A function's end cancels its last `.loc`.
    pub(crate) changes: Vec<(u32, Option<SourceLocation>)>,
}

impl SourceMap {
    /// The source of the instructions on a line of the PTX.
    pub fn locate(&self, ptx_line: u32) -> Option<SourceLocation> {
        self.changes[..self.changes.partition_point(|(from, _)| *from <= ptx_line)].last()?.1
    }

    pub fn file_name(&self, file: u32) -> Option<&str> {
        self.files.get(&file).map(String::as_str)
    }
}
