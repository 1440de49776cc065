//! The host's side of the report buffer. Kernels may be writing it meanwhile, and a broken one may write anything.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cuvee_ptx::ir::Builtin;
use cuvee_ptx::{SourceMap, demangle};
use cuvee_ssa::{Function, Op, Symbol};

use super::fault::{explain, traps};
use super::layout::*;
use crate::Module;

/// What the message of a fault needs to know of its kernel.
#[derive(Clone, Debug, Default)]
pub struct Literals {
    /// Those that its assertions can name, by their offsets in the module's variables.
    strings: BTreeMap<u64, Vec<u8>>,
    sources: Arc<SourceMap>,
}

impl Literals {
    /// More than this is not read of one string, which may be a large table.
    const MAX_BYTES: usize = 4096;

    /// `function` is a kernel before any lowering.
    pub(crate) fn new(module: &Module, function: &Function) -> Self {
        let ops = || function.insts.values().map(|inst| inst.op);
        if !ops().any(|op| op == Op::Builtin(Builtin::AssertFail)) {
            return Self { strings: BTreeMap::new(), sources: module.ir.sources.clone() };
        }
        let literal = |op| {
            let Op::Address(Symbol::Variable(id)) = op else { return None };
            let (start, bytes) = module.ir.variables[id].bytes.runs().next().unwrap_or_default();
            let text = bytes.iter().copied().take_while(|&byte| byte != 0).take(Self::MAX_BYTES);
            Some((module.variables.place(id)?.1 + start, text.collect()))
        };
        Self { strings: ops().filter_map(literal).collect(), sources: module.ir.sources.clone() }
    }

    fn at(&self, offset: u32) -> String {
        let before = self.strings.range(..=u64::from(offset)).next_back();
        let text = before.and_then(|(start, text)| text.get((u64::from(offset) - start) as usize..));
        text.map_or("(not a string literal)".into(), |text| String::from_utf8_lossy(text).into_owned())
    }
}

/// The first fault on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault([u32; CELL_WORDS as usize]);

impl Fault {
    fn words(&self, index: u32) -> [u32; 4] {
        std::array::from_fn(|word| self.0[index as usize + word])
    }

    /// The launch's [`Field::KernelNumber`](crate::Field::KernelNumber).
    pub fn kernel_number(&self) -> u32 {
        self.words(FAULT_BLOCK)[3]
    }

    /// What happened and where, given that kernel's name and [literals](crate::Kernel::literals).
    pub fn message(&self, kernel: &str, literals: &Literals) -> String {
        let ([bx, by, bz, _], [tx, ty, tz, line]) = (self.words(FAULT_BLOCK), self.words(FAULT_THREAD));
        let (kind, [first, second, third, fourth]) = (self.0[FAULT_KIND as usize], self.words(FAULT_DETAILS));
        let detail = if kind == ASSERTION {
            let [condition, file, function] = [first, second, fourth].map(|offset| literals.at(offset));
            format!("{file}:{third}: {function}: assertion `{condition}` failed")
        } else if let Some(trap) = traps().nth(kind.wrapping_sub(FIRST_TRAP) as usize) {
            explain(trap, u64::from(second) << 32 | u64::from(first))
        } else {
            "a stray write has overwritten the buffer for reports".into()
        };
        let ([source, _], kernel) = (literals.sources.blame(line), demangle(kernel));
        let place = source.map_or_else(|| format!("PTX line {line}"), |(file, line)| format!("{file}:{line}"));
        format!("kernel `{kernel}`, {place}, block ({bx}, {by}, {bz}), thread ({tx}, {ty}, {tz}): {detail}")
    }
}

/// What kernels have printed since the host last looked.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Printed {
    /// Whole calls, with those of one thread in order.
    pub text: Vec<u8>,
    /// The calls that were too long, or found the ring full.
    pub lost_calls: u32,
}

/// How far the host has read. Each method takes the same buffer, of [`REPORT_BYTES`].
#[derive(Debug, Default)]
pub struct ReportReader {
    freed_cells: u32,
    lost_calls: u32,
}

impl ReportReader {
    /// A fault shows once its thread has written all of it, and so before its launch has ended.
    pub fn fault(buffer: &[AtomicU32]) -> Option<Fault> {
        let is_written = buffer[FAULT_KIND as usize].load(Acquire) != 0;
        is_written.then(|| Fault(std::array::from_fn(|index| buffer[index].load(Relaxed))))
    }

    /// Takes records from the ring up to the first that is not complete, and gives their room back.
    pub fn drain(&mut self, buffer: &[AtomicU32]) -> Printed {
        let (mut text, start) = (Vec::new(), self.freed_cells);
        // Room goes back only at the end, so a kernel that prints for ever cannot keep the host here.
        while self.freed_cells.wrapping_sub(start) < RING_CELLS {
            let rest = &buffer[(RING + self.freed_cells % RING_CELLS * CELL_WORDS) as usize..];
            let Some((cells, items)) = complete_record(rest) else { break };
            text.extend(format(&items));
            rest[..(cells * CELL_WORDS) as usize].iter().for_each(|word| word.store(0, Relaxed));
            self.freed_cells = self.freed_cells.wrapping_add(cells);
        }
        if self.freed_cells != start {
            buffer[FREED_CELLS as usize].store(self.freed_cells, Release);
        }
        let lost_calls = buffer[LOST_CALLS as usize].load(Relaxed);
        Printed { text, lost_calls: lost_calls.wrapping_sub(std::mem::replace(&mut self.lost_calls, lost_calls)) }
    }
}

/// The cells and the items of the record at the start of `words`.
fn complete_record(words: &[AtomicU32]) -> Option<(u32, Vec<u32>)> {
    let sizes = words[0].load(Acquire);
    let (count, cells) = (sizes & 0xffff, sizes >> 16);
    if cells > MAX_RECORD_CELLS || HEADER_WORDS + count > cells * CELL_WORDS {
        return None;
    }
    let items: Vec<_> = words[HEADER_WORDS as usize..][..count as usize].iter().map(|it| it.load(Relaxed)).collect();
    (checksum(&items) == words[1].load(Relaxed)).then_some((cells, items))
}

fn checksum(items: &[u32]) -> u32 {
    items.iter().fold(CHECKSUM_START, |sum, item| (sum ^ item).wrapping_mul(CHECKSUM_FACTOR))
}

/// The arguments of a record, each with the string that it points to.
#[derive(Default)]
struct Copied {
    arguments: VecDeque<(u64, Vec<u8>)>,
    string: Vec<u8>,
}

impl cuvee_printf::Arguments for Copied {
    type Error = Infallible;

    fn next(&mut self, _: u64) -> Result<u64, Infallible> {
        let (value, string) = self.arguments.pop_front().unwrap_or_default();
        self.string = string;
        Ok(value)
    }

    fn string(&mut self, _: u64, _: Option<u64>) -> Result<Vec<u8>, Infallible> {
        Ok(std::mem::take(&mut self.string))
    }
}

fn format(items: &[u32]) -> Vec<u8> {
    let (mut format, mut copied, mut items) = (Vec::new(), Copied::default(), items.iter().copied());
    while let Some(item) = items.next() {
        let string = copied.arguments.back_mut().filter(|_| item & OF_STRING != 0).map(|(_, string)| string);
        string.unwrap_or(&mut format).extend(Some(item as u8).filter(|&byte| byte != 0));
        if item & TAKES_ARGUMENT != 0 {
            let [low, high] = [(); 2].map(|()| u64::from(items.next().unwrap_or(0)));
            copied.arguments.push_back((high << 32 | low, Vec::new()));
        }
    }
    let Ok(text) = cuvee_printf::format(&format, &mut copied);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buffer() -> Vec<AtomicU32> {
        std::iter::repeat_with(AtomicU32::default).take(REPORT_BYTES / 4).collect()
    }

    /// The words of a record for `printf("%d %s", 7, "ab")`, or with `padding` more spaces.
    fn record(padding: usize) -> Vec<u32> {
        let bytes = |text: &str, flag| text.bytes().map(|byte| u32::from(byte) | flag).collect::<Vec<_>>();
        let taking = |conversion, low| vec![u32::from(conversion) | TAKES_ARGUMENT, low, 0];
        let format = [bytes("%", 0), taking(b'd', 7), bytes(" %", 0), taking(b's', 0x1000)].concat();
        let items = [format, bytes("ab\0", OF_STRING), bytes(&" ".repeat(padding), 0), vec![0]].concat();
        let cells = (items.len() as u32 + HEADER_WORDS).div_ceil(CELL_WORDS);
        [vec![cells << 16 | items.len() as u32, checksum(&items)], items].concat()
    }

    fn write(buffer: &[AtomicU32], cell: u32, words: &[u32]) {
        let place = &buffer[(RING + cell * CELL_WORDS) as usize..];
        place.iter().zip(words).for_each(|(to, &word)| to.store(word, Relaxed));
    }

    #[test]
    fn a_record_waits_for_whichever_of_its_words_comes_last() {
        let (buffer, mut reader, whole) = (buffer(), ReportReader::default(), record(0));
        for (cell, late) in (0..).zip((0..whole.len()).filter(|&index| whole[index] != 0)) {
            let mut part = whole.clone();
            part[late] = 0;
            write(&buffer, cell, &part);
            assert_eq!(reader.drain(&buffer), Printed::default());
            write(&buffer, cell, &whole);
            assert_eq!(reader.drain(&buffer).text, b"7 ab");
            assert_eq!(buffer[FREED_CELLS as usize].load(Relaxed), cell + 1);
        }
    }

    #[test]
    fn the_ring_and_its_counters_wrap_around() {
        let (buffer, mut reader) = (buffer(), ReportReader { freed_cells: u32::MAX, lost_calls: u32::MAX });
        write(&buffer, RING_CELLS - 1, &record(20));
        write(&buffer, 2, &record(0));
        buffer[LOST_CALLS as usize].store(4, Relaxed);
        assert_eq!(reader.drain(&buffer), Printed { text: format!("7 ab{:20}7 ab", "").into(), lost_calls: 5 });
        assert_eq!(buffer[FREED_CELLS as usize].load(Relaxed), 3);
        assert!(buffer[RING as usize..].iter().all(|word| word.load(Relaxed) == 0));
    }

    #[test]
    fn stray_writes_give_no_text_and_a_fault_that_says_so() {
        let buffer = buffer();
        buffer.iter().for_each(|word| word.store(u32::MAX, Relaxed));
        assert_eq!(ReportReader::default().drain(&buffer).text, b"");
        assert!(ReportReader::fault(&buffer).unwrap().message("k", &Literals::default()).contains("stray write"));
    }
}
