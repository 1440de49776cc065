//! Answers on disk: whole, to look into a mismatch, or as one checksum for each form, to commit.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use crate::cases::CASES;
use crate::form::{Answers, Form, register_bits};

/// Starts each form's record. So recordings can be joined with `cat`, and told from a library.
pub const MAGIC: &[u8] = b"form ";

/// One form's record: a line with the widths of its results and its name, then the results.
pub fn encode(form: &Form, answers: &Answers) -> Vec<u8> {
    let widths = [0, 1].map(|index| form.outputs.get(index).map_or(0, |ty| register_bits(ty).div_ceil(8) as usize));
    let mut record = [MAGIC, format!("{}{} {}\n", widths[0], widths[1], form.name).as_bytes()].concat();
    for answer in answers {
        for (value, width) in answer.iter().zip(widths) {
            record.extend(&value.to_le_bytes()[..width]);
        }
    }
    record
}

/// The answers in a recording, by the name of their form.
pub fn decode(mut data: &[u8]) -> Result<HashMap<String, Answers>> {
    let mut forms = HashMap::new();
    while !data.is_empty() {
        let end = data.iter().position(|&byte| byte == b'\n').context("the recording is cut short")?;
        let Some([first @ b'1'..=b'8', second @ b'0'..=b'8', b' ', name @ ..]) = data[..end].strip_prefix(MAGIC) else {
            bail!("the recording is damaged after {} forms", forms.len());
        };
        let (first, second) = (usize::from(first - b'0'), usize::from(second - b'0'));
        let results;
        (results, data) =
            data[end + 1..].split_at_checked((first + second) * CASES).context("the recording is cut short")?;
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        let answers = results.chunks(first + second).map(|answer| [number(&answer[..first]), number(&answer[first..])]);
        forms.insert(String::from_utf8_lossy(name).into_owned(), answers.collect());
    }
    Ok(forms)
}

/// The checksums of NVIDIA's answers for the exact forms.
pub struct Digests(HashMap<&'static str, u32>);

impl Digests {
    pub fn committed() -> Self {
        let lines = include_str!("../nvidia-digests.txt").lines().filter(|line| !line.starts_with('#'));
        let parse = |line: &'static str| Some((line.get(9..)?, u32::from_str_radix(line.get(..8)?, 16).ok()?));
        Self(lines.map(|line| parse(line).expect("a line is a checksum and a name")).collect())
    }

    /// The line that stands for these answers in the committed file.
    pub fn line(form: &Form, answers: &Answers) -> String {
        format!("{:08x} {}", form.digest(answers), form.name)
    }

    /// Checks an exact form against NVIDIA's answers, and an approximate one against its bounds.
    pub fn check(&self, form: &Form, answers: &Answers) -> Result<()> {
        if form.is_approximate() {
            return form.compare(answers, answers).mismatches.first().map_or(Ok(()), |first| bail!("{first}"));
        }
        let expected = self.0.get(form.name.as_str()).context("NVIDIA's answers have not been recorded")?;
        ensure!(*expected == form.digest(answers), "the answers differ from NVIDIA's");
        Ok(())
    }
}
