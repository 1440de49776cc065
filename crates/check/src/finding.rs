//! A finding, as text for a person and as JSON for a program.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Bounds,
    Freed,
    Race,
    Uninitialised,
    Barrier,
    Async,
    Order,
    Hang,
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A line of the programmer's source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Where an instruction is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub source: Option<Source>,
    /// The kernel's own line, if `source` is in a function that was inlined there.
    pub inlined_at: Option<Source>,
    pub ptx_line: u32,
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.source, &self.inlined_at) {
            (Some(source), Some(call)) => write!(f, "{source} (inlined at {call})"),
            (Some(source), None) => write!(f, "{source}"),
            (None, _) => write!(f, "PTX line {}", self.ptx_line),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    /// Demangled.
    pub kernel: String,
    pub place: Place,
    /// The other access of a race, the use of an uninitialised value, and the like.
    pub other_place: Option<Place>,
    /// For [`Kind::Order`], the other kernel or the Vulkan command.
    pub other_command: Option<String>,
    pub block: Option<[u32; 3]>,
    pub thread: Option<[u32; 3]>,
    /// The command buffer's open labels, the outermost first.
    pub labels: Vec<String>,
    pub message: String,
}

impl Finding {
    /// Equal for two findings of one bug. Neither the thread matters, nor which of two accesses ran first, nor which
    /// copy of an unrolled line.
    pub fn identity(&self) -> String {
        let other_name = self.other_command.as_ref().unwrap_or(&self.kernel);
        let is_pair = matches!(self.kind, Kind::Race | Kind::Barrier | Kind::Order);
        let other_place = self.other_place.as_ref().filter(|_| is_pair);
        let mut sides = [(&self.kernel, Some(&self.place)), (other_name, other_place)]
            .map(|(name, place)| (name, place.map(Place::to_string)));
        sides.sort();
        format!("{} {sides:?}", self.kind)
    }
}

/// One line, whatever the program's names hold.
impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("cuvee: check: {}: kernel `{}`, {}", self.kind, self.kernel, self.place);
        for (name, [x, y, z]) in [("block", self.block), ("thread", self.thread)].into_iter().filter_map(both) {
            text += &format!(", {name} ({x}, {y}, {z})");
        }
        text += &format!(": {}", self.message);
        if !self.labels.is_empty() {
            text += &format!("; inside `{}`", self.labels.join("` > `"));
        }
        text.chars().try_for_each(|it| if it.is_control() { write!(f, "{}", it.escape_default()) } else { it.fmt(f) })
    }
}

fn both<A, B>((first, second): (A, Option<B>)) -> Option<(A, B)> {
    Some((first, second?))
}

/// All that a run has found. `--check-json` writes this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// How many launches were checked.
    pub launches: u64,
    pub findings: Vec<Finding>,
}

impl Summary {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a summary is plain data") + "\n"
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launches = format!("{} {}", self.launches, if self.launches == 1 { "launch" } else { "launches" });
        let mut kinds = BTreeMap::<Kind, usize>::new();
        self.findings.iter().for_each(|finding| *kinds.entry(finding.kind).or_default() += 1);
        let kinds = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", ");
        match self.findings.len() {
            0 if self.launches == 0 => {
                write!(f, "cuvee: check summary: no kernel was launched, so nothing was checked")
            }
            0 => write!(f, "cuvee: check summary: no findings in {launches}"),
            1 => write!(f, "cuvee: check summary: 1 finding in {launches} ({kinds})"),
            count => write!(f, "cuvee: check summary: {count} findings in {launches} ({kinds})"),
        }
    }
}
