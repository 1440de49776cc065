//! The instructions that need more of the runtime than arithmetic or an access.
//!
//! Such an instruction is a [`Service`]. It gets the launch, through [`Caller`], and can end it with a fault.

use std::sync::OnceLock;
use std::time::Instant;

use cuvee_check::ImageName;
use cuvee_ptx::Space;
use cuvee_ptx::ir::{Builtin, ImageOp};

use super::caller::Caller;
use crate::FaultKind;
use crate::fault::Failure;

/// The longest string that a kernel can print.
const MAX_STRING_BYTES: u64 = 1 << 20;

/// Takes the instruction's arguments, and gives its result.
pub type Service = fn(&mut Caller<'_, '_>, &[u64]) -> Result<u64, Failure>;

impl Caller<'_, '_> {
    /// Reads up to `limit` bytes, or until `is_end` accepts one. These reads are checked whatever the options.
    fn read(&self, address: u64, limit: u64, is_end: fn(u8) -> bool) -> Result<Vec<u8>, Failure> {
        let held = self.locate(address, Space::Generic);
        let room = held.as_ref().map_or(0, |held| held.start + held.size - address);
        // SAFETY: the bytes lie in a range that `held` keeps valid. The read is volatile, as other threads may write.
        let bytes = (address..address + room.min(limit)).map(|at| unsafe { (at as *const u8).read_volatile() });
        let bytes: Vec<_> = bytes.take_while(|byte| !is_end(*byte)).collect();
        if bytes.len() as u64 == room && room < limit {
            let context = self.host.run.launch.memory.describe(address, room + 1);
            return Err((
                FaultKind::IllegalAddress,
                format!("out-of-bounds text or argument at {address:#x}: {context}"),
            ));
        }
        Ok(bytes)
    }

    /// A little-endian number of up to 8 bytes.
    pub fn read_number(&self, address: u64, bytes: u64) -> Result<u64, Failure> {
        Ok(self.read(address, bytes, |_| false)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// A C string, without its NUL, cut off at `limit` bytes.
    pub fn read_string(&self, address: u64, limit: Option<u64>) -> Result<Vec<u8>, Failure> {
        self.read(address, limit.unwrap_or(MAX_STRING_BYTES).min(MAX_STRING_BYTES), |byte| byte == 0)
    }

    pub fn use_image(&mut self, op: ImageOp, words: &mut [u64]) -> Result<(), Failure> {
        let (memory, handle) = (self.host.run.launch.memory, words[0] as u32);
        self.host.holds.images.run(memory, op, words).map_err(|(kind, detail)| {
            match memory.watcher().and_then(|watcher| watcher.image(handle)) {
                Some(ImageName { text, is_destroyed }) => {
                    (if is_destroyed { FaultKind::Freed } else { kind }, format!("{detail} ({text})"))
                }
                None => (kind, detail),
            }
        })
    }

    /// Runs an instruction for as many of `lanes` as can share the work, and returns the others.
    pub fn use_image_together(&mut self, op: ImageOp, lanes: u32) -> u32 {
        self.host.holds.images.run_together(self.host.run.launch.memory, op, &mut self.arena.rows, lanes)
    }
}

pub fn builtin(builtin: Builtin) -> Service {
    match builtin {
        Builtin::Print => print,
        Builtin::Malloc => |caller, arguments| Ok(caller.host.run.launch.memory.allocate(arguments[0]).unwrap_or(0)),
        Builtin::Free => free,
        Builtin::AssertFail => assert_fail,
    }
}

/// The arguments of a `printf`, each at its own alignment.
struct PackedArguments<'r, 'c, 'a> {
    caller: &'r Caller<'c, 'a>,
    start: u64,
    offset: u64,
    count: u64,
}

impl cuvee_printf::Arguments for PackedArguments<'_, '_, '_> {
    type Error = Failure;

    fn next(&mut self, bytes: u64) -> Result<u64, Failure> {
        let offset = self.offset.next_multiple_of(bytes);
        (self.offset, self.count) = (offset + bytes, self.count + 1);
        self.caller.read_number(self.start.wrapping_add(offset), bytes)
    }

    fn string(&mut self, address: u64, limit: Option<u64>) -> Result<Vec<u8>, Failure> {
        self.caller.read_string(address, limit)
    }
}

fn print(caller: &mut Caller<'_, '_>, arguments: &[u64]) -> Result<u64, Failure> {
    if arguments[0] == 0 {
        return Ok(u64::MAX);
    }
    let mut packed = PackedArguments { caller, start: arguments[1], offset: 0, count: 0 };
    let text = cuvee_printf::format(&caller.read_string(arguments[0], None)?, &mut packed)?;
    (caller.host.run.launch.print)(&text);
    Ok(packed.count)
}

fn free(caller: &mut Caller<'_, '_>, arguments: &[u64]) -> Result<u64, Failure> {
    let (address, memory) = (arguments[0], caller.host.run.launch.memory);
    if address != 0 && !memory.free(address) {
        let detail =
            format!("`free` of {address:#x}, which is no live block from `malloc`: {}", memory.describe(address, 0));
        return Err((FaultKind::IllegalAddress, detail));
    }
    // Otherwise this block could go on using the memory without a fault.
    caller.host.holds.release(&mut caller.arena.cache);
    Ok(0)
}

fn assert_fail(caller: &mut Caller<'_, '_>, arguments: &[u64]) -> Result<u64, Failure> {
    let text = |address| String::from_utf8_lossy(&caller.read_string(address, None).unwrap_or_default()).into_owned();
    let (condition, file, line, function) = (text(arguments[0]), text(arguments[1]), arguments[2], text(arguments[3]));
    Err((FaultKind::Assert, format!("{file}:{line}: {function}: assertion `{condition}` failed")))
}

/// Nanoseconds, for `%clock64` and `%globaltimer` alike.
pub fn clock(_: &mut Caller<'_, '_>, _: &[u64]) -> Result<u64, Failure> {
    static START: OnceLock<Instant> = OnceLock::new();
    Ok(START.get_or_init(Instant::now).elapsed().as_nanos() as u64)
}

/// `nanosleep` may sleep for any time up to twice what it is asked. Short ones are back-offs of a single thread, and
/// the block's other threads share this host thread, so only the first thread sleeps, and only for long ones.
pub fn sleep(caller: &mut Caller<'_, '_>, arguments: &[u64]) -> Result<u64, Failure> {
    if caller.thread == 0 && arguments[0] >= 50_000 {
        std::thread::sleep(std::time::Duration::from_nanos(arguments[0].min(1_000_000)));
    }
    Ok(0)
}
