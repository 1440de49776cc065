//! The line in a prefix's user.reg that makes Wine prefer our vulkan-1.dll to its own.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const KEY: &str = r"[Software\\Wine\\DllOverrides]";
const NAME: &str = r#""vulkan-1"="#;
/// With the fallback, a prefix whose DLL is gone still has Vulkan.
const OURS: &str = "\"vulkan-1\"=\"native,builtin\"\n";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Previous {
    NoKey,
    NoValue,
    Line(String),
}

impl Previous {
    pub fn unless_ours(self) -> Self {
        match self {
            Self::Line(line) if line == OURS => Self::NoValue,
            other => other,
        }
    }
}

/// The text with our line in it, and what that replaced.
pub fn set(text: &str) -> (String, Previous) {
    let Some(key) = find_key(text) else { return (format!("{text}\n{KEY}\n{OURS}"), Previous::NoKey) };
    match find_line(text, key.clone(), NAME) {
        Some(line) => (spliced(text, line.clone(), OURS), Previous::Line(text[line].into())),
        None => {
            // A file that someone has edited may end without a newline.
            let newline = if text[key.clone()].ends_with('\n') { "" } else { "\n" };
            (spliced(text, key.end..key.end, &[newline, OURS].concat()), Previous::NoValue)
        }
    }
}

/// Undoes `set`, unless the user has chosen another value since.
pub fn restore(text: &str, previous: &Previous) -> String {
    let Some(key) = find_key(text) else { return text.into() };
    let Some(line) = find_line(text, key.clone(), OURS) else { return text.into() };
    let values = text[key.clone()].lines().skip(1).filter(|line| !line.starts_with('#')).count();
    match previous {
        Previous::Line(old) => spliced(text, line, old),
        Previous::NoKey if values == 1 => spliced(text, key.start.saturating_sub(1)..key.end, ""),
        _ => spliced(text, line, ""),
    }
}

/// The key's heading and values, without the blank line after them.
fn find_key(text: &str) -> Option<Range<usize>> {
    let start = find_line(text, 0..text.len(), KEY)?.start;
    let ends = ["\n\n", "\n["].into_iter().filter_map(|end| text[start..].find(end));
    Some(start..ends.min().map_or(text.len(), |length| start + length + 1))
}

/// The first line in `within` that starts with `start`, in any case, as the registry's names do.
fn find_line(text: &str, within: Range<usize>, start: &str) -> Option<Range<usize>> {
    let mut end = within.start;
    text[within].split_inclusive('\n').find_map(|line| {
        end += line.len();
        line.get(..start.len())?.eq_ignore_ascii_case(start).then(|| end - line.len()..end)
    })
}

fn spliced(text: &str, old: Range<usize>, new: &str) -> String {
    [&text[..old.start], new, &text[old.end..]].concat()
}
