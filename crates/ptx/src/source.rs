//! The `.file` and `.loc` directives, which say where in the programmer's source each line of PTX came from.
//! And the names that the programmer gave, which a C++ compiler has mangled.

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

    /// The source of a line of the PTX, and then each call that it was inlined at, the innermost first.
    fn inlining(&self, ptx_line: u32) -> Vec<SourcePlace> {
        let before = self.changes[..self.changes.partition_point(|(from, _)| *from <= ptx_line)].iter().rev();
        // A call has a `.loc` of its own earlier in the function, which says where that was inlined in turn.
        let mut earlier = before.map_while(|(_, location)| *location);
        let innermost = earlier.next();
        let outer = |inner: &SourceLocation| {
            let place = inner.inlined_at?;
            Some(earlier.find(|it| it.place == place).unwrap_or(SourceLocation { place, inlined_at: None }))
        };
        std::iter::successors(innermost, outer).map(|it| it.place).collect()
    }

    /// The file and line to show to the programmer, and then the function's own if that is in code that was inlined.
    /// For code from a header of the toolkit, such as `atomicAdd`, the first is its call.
    pub fn blame(&self, ptx_line: u32) -> [Option<(&str, u32)>; 2] {
        let named = |place: SourcePlace| Some((self.file_name(place.file)?, place.line)).filter(|_| place.line != 0);
        let calls: Vec<_> = self.inlining(ptx_line).into_iter().filter_map(named).collect();
        let is_toolkits = |file: &str| {
            let folders = file.rsplit_once("/include/").map_or("", |(folders, _)| folders);
            folders.split('/').any(|name| ["cuda", "nvidia", "targets"].iter().any(|start| name.starts_with(start)))
        };
        let own = calls.iter().find(|(file, _)| !is_toolkits(file)).or(calls.last());
        [own.copied(), calls.last().filter(|&call| Some(call) != own).copied()]
    }

    pub fn file_name(&self, file: u32) -> Option<&str> {
        self.files.get(&file).map(String::as_str)
    }
}

/// A kernel's or a variable's name as C++ spells it. Any other name stays as it is.
pub fn demangle(symbol: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    // A plain name such as `f` is also the mangled form of a type.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok()).unwrap_or_else(|| symbol.to_owned())
}
