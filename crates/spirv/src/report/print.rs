//! The code of a `printf`. It copies the format, the arguments and the strings of `%s` into a record of the ring, and
//! the host makes the text.
//!
//! The format is read at run time, since it may be any string, and the compiler often merges calls with different ones.
//! The same code runs twice: once to measure the record, and once to write it.

use cuvee_printf::{DIGITS, FLAGS, FLOATS, INTEGERS, LONG_SIZES, MAX_FIELD, SHORT_SIZES};
use cuvee_ptx::ir::Comparison::{Eq, Le, Lt, Ne};
use cuvee_ptx::ir::{Access, AtomicOp, Ordering};
use cuvee_ptx::{Space, Type};
use cuvee_ssa::{Builder, Op, Value, Values, Width};
use smallvec::smallvec;

use super::layout::{
    ASKED_CELLS, CELL_WORDS, CHECKSUM_FACTOR, CHECKSUM_START, FREED_CELLS, HEADER_WORDS, LOST_CALLS, MAX_ITEMS,
    OF_STRING, RING, RING_CELLS, TAKEN_CELLS, TAKES_ARGUMENT, word_at,
};
use crate::Field;

const NO_PRECISION: u64 = u32::MAX as u64;

/// `vprintf`. Gives the number of arguments that the format takes, or -1 if there is no format.
pub(super) fn print(b: &Builder<'_>, format: Value, arguments: Value) -> Value {
    let nowhere = b.constant(Width::B64, 0);
    let both_passes = || {
        let last = b.repeat(&[nowhere, b.word(0), b.word(0)], |state| {
            let record = Record { b, address: state[0], room: state[1] };
            let (written, count) = record.copy_call(format, arguments);
            let finish = || {
                record.finish(written);
                smallvec![nowhere]
            };
            let address =
                b.branch(b.compare(record.address, Eq, 0), || smallvec![reserve(b, written.items)], finish)[0];
            (b.compare(address, Ne, 0), smallvec![address, written.items, count])
        });
        smallvec![b.resize(last[2], Width::B64, false)]
    };
    b.branch(b.compare(format, Ne, 0), both_passes, || smallvec![b.not(nowhere)])[0]
}

fn cells_for(b: &Builder<'_>, items: Value) -> Value {
    b.shr(b.add(items, u64::from(HEADER_WORDS + CELL_WORDS - 1)), u64::from(CELL_WORDS.ilog2()), false)
}

/// The address of a record for so many items, or 0 if the call is lost. No thread waits for another, or for the host.
///
/// Asking and taking are two counters, so that a call that is turned away leaves no gap in the ring.
fn reserve(b: &Builder<'_>, items: Value) -> Value {
    let buffer = Field::Reports.read(b);
    let add = |index, amount| {
        let op = Op::Atomic(AtomicOp::Add, word_at(index, Ordering::Relaxed), Type::U32);
        b.emit(op, &[buffer, amount], &[Width::B32])[0]
    };
    let may_fit = b.compare(items, Le, u64::from(MAX_ITEMS));
    let cells = b.select(may_fit, cells_for(b, items), b.word(0));
    // The host may have freed more by the time that this is used, which errs on the safe side.
    let freed = b.emit(Op::Load(word_at(FREED_CELLS, Ordering::Acquire), Type::B32), &[buffer], &[Width::B32])[0];
    let in_use = b.sub(b.add(add(ASKED_CELLS, cells), cells), freed);
    let take = || {
        let cell = b.and(add(TAKEN_CELLS, cells), u64::from(RING_CELLS - 1));
        let word = b.add(b.mul(cell, u64::from(CELL_WORDS)), u64::from(RING));
        smallvec![b.add(buffer, b.resize(b.mul(word, 4), Width::B64, false))]
    };
    let lose = || {
        add(ASKED_CELLS, b.neg(cells));
        add(LOST_CALLS, b.word(1));
        smallvec![b.constant(Width::B64, 0)]
    };
    b.branch(b.and(may_fit, b.compare(in_use, Le, u64::from(RING_CELLS))), take, lose)[0]
}

/// Where items go. While they are only counted, it has no address and no room.
struct Record<'b, 'f> {
    b: &'b Builder<'f>,
    address: Value,
    room: Value,
}

/// How many items have been offered to a record, and the checksum of those that it had room for.
#[derive(Clone, Copy)]
struct Written {
    items: Value,
    checksum: Value,
}

impl Record<'_, '_> {
    /// Another thread may make a string longer between the two passes, so each item is checked against the room.
    fn append(&self, Written { items, checksum }: Written, item: Value) -> Written {
        let b = self.b;
        let store = || {
            let address = b.add(self.address, b.resize(b.mul(items, 4), Width::B64, false));
            b.emit(Op::Store(word_at(HEADER_WORDS, Ordering::Weak), Type::B32), &[address, item], &[]);
            smallvec![b.mul(b.xor(checksum, item), u64::from(CHECKSUM_FACTOR))]
        };
        let checksum = b.branch(b.compare(items, Lt, self.room), store, || smallvec![checksum])[0];
        Written { items: b.add(items, 1), checksum }
    }

    fn finish(&self, written: Written) {
        let b = self.b;
        let sizes = b.pack(&[b.umin(written.items, self.room), cells_for(b, self.room)], 16);
        b.emit(Op::Store(word_at(0, Ordering::Weak), Type::B32), &[self.address, sizes, written.checksum], &[]);
    }

    /// A call that is too long for any record is given up, which also ends a string that has no NUL.
    fn may_go_on(&self, written: Written) -> Value {
        self.b.compare(written.items, Le, u64::from(MAX_ITEMS))
    }

    fn read(&self, address: Value, offset: Value, ty: Type) -> Value {
        let address = self.b.add(address, self.b.resize(offset, Width::B64, false));
        self.b.emit(Op::Load(Access::plain(Space::Generic), ty), &[address], &[Width::B32])[0]
    }

    /// Copies the format with its NUL, and after each conversion what it takes. Also gives the number of arguments.
    fn copy_call(&self, format: Value, arguments: Value) -> (Written, Value) {
        let (b, zero) = (self.b, self.b.word(0));
        let (no, checksum) = (b.constant(Width::Pred, 0), b.word(CHECKSUM_START.into()));
        let last = b.repeat(&[zero, checksum, zero, zero, zero, no, no, b.word(NO_PRECISION)], |state| {
            let &[items, checksum, count, arguments_end, at, is_inside, is_long, precision] = state else {
                unreachable!("the loop has eight values")
            };
            let specification = Specification { b, is_inside, is_long, precision };
            let byte = self.read(format, at, Type::B8);
            let (takes_argument, is_wide) = specification.argument(byte);
            let item = b.select(takes_argument, b.or(byte, u64::from(TAKES_ARGUMENT)), byte);
            let written = self.append(Written { items, checksum }, item);
            let copy_argument = || {
                // An argument of 8 bytes is aligned to 8.
                let more = b.select(is_wide, 4, zero);
                let start = b.add(arguments_end, b.and(arguments_end, more));
                let [low, high] = [start, b.add(start, more)].map(|offset| self.read(arguments, offset, Type::B32));
                let written = self.append(self.append(written, low), high);
                let address = b.join(low, high);
                let is_string = b.and(b.compare(byte, Eq, u64::from(b's')), b.compare(address, Ne, 0));
                let written = self.copy_string(written, address, b.select(is_string, precision, zero));
                smallvec![written.items, written.checksum, b.add(count, 1), b.add(b.add(start, more), 4), low]
            };
            let unchanged = || smallvec![written.items, written.checksum, count, arguments_end, zero];
            let after = b.branch(takes_argument, copy_argument, unchanged);
            let next = specification.after(byte, after[4]);
            let goes_on = b.and(b.compare(byte, Ne, 0), self.may_go_on(Written { items: after[0], ..written }));
            let mut state = Values::from_slice(&after[..4]);
            state.extend([b.add(at, 1), next.is_inside, next.is_long, next.precision]);
            (goes_on, state)
        });
        (Written { items: last[0], checksum: last[1] }, last[2])
    }

    /// Copies a string with its NUL, but reads no more than `limit` bytes: with a precision, it need not have a NUL.
    fn copy_string(&self, written: Written, address: Value, limit: Value) -> Written {
        let b = self.b;
        let start = [written.items, written.checksum, b.word(0)];
        let copy = || {
            b.repeat(&start, |state| {
                let (byte, next) = (self.read(address, state[2], Type::B8), b.add(state[2], 1));
                let written = Written { items: state[0], checksum: state[1] };
                let written = self.append(written, b.or(byte, u64::from(OF_STRING)));
                let has_more = b.and(b.compare(byte, Ne, 0), b.compare(next, Lt, limit));
                (b.and(has_more, self.may_go_on(written)), smallvec![written.items, written.checksum, next])
            })
        };
        let last = b.branch(b.compare(limit, Ne, 0), copy, || Values::from_slice(&start));
        Written { items: last[0], checksum: last[1] }
    }
}

/// What has been read of a conversion's specification.
struct Specification<'b, 'f> {
    b: &'b Builder<'f>,
    /// There has been a `%`, and no conversion since.
    is_inside: Value,
    is_long: Value,
    precision: Value,
}

impl Specification<'_, '_> {
    /// Whether `byte` is in `set`, whose bytes lie within 64 of each other.
    fn is_among(&self, byte: Value, set: &[&[u8]]) -> Value {
        let (b, set) = (self.b, set.concat());
        let lowest = set.iter().copied().min().unwrap_or(0);
        let mask = b.constant(Width::B64, set.iter().fold(0, |mask, member| mask | 1 << (member - lowest)));
        let place = b.sub(byte, u64::from(lowest));
        b.and(b.compare(place, Lt, 64), b.compare(b.and(b.shr(mask, place, false), 1), Ne, 0))
    }

    /// Whether `byte` takes an argument, and whether that has 8 bytes.
    fn argument(&self, byte: Value) -> (Value, Value) {
        let b = self.b;
        let (is_integer, is_always_wide) = (self.is_among(byte, &[INTEGERS]), self.is_among(byte, &[FLOATS, b"ps"]));
        let takes_one = b.or(b.or(is_integer, is_always_wide), self.is_among(byte, &[b"c*"]));
        (b.and(self.is_inside, takes_one), b.or(is_always_wide, b.and(is_integer, self.is_long)))
    }

    /// `argument` is what `byte` took, if it is a `*`.
    fn after(&self, byte: Value, argument: Value) -> Self {
        let Self { b, is_inside, is_long, precision } = *self;
        let is = |other: u8| b.compare(byte, Eq, u64::from(other));
        let is_size = self.is_among(byte, &[SHORT_SIZES, LONG_SIZES]);
        let stays_inside = b.and(is_inside, b.or(is_size, self.is_among(byte, &[FLAGS, DIGITS, b".*"])));
        let digit = b.sub(byte, u64::from(b'0'));
        let with_digit = b.umin(b.add(b.mul(precision, 10), digit), MAX_FIELD as u64);
        let continued = b.select(is(b'*'), argument, b.select(b.compare(digit, Lt, 10), with_digit, precision));
        let has_precision = b.and(is_inside, b.compare(precision, Ne, NO_PRECISION));
        Self {
            b,
            is_inside: b.or(stays_inside, b.and(b.not(is_inside), is(b'%'))),
            is_long: b.and(is_inside, b.or(is_long, self.is_among(byte, &[LONG_SIZES]))),
            precision: b.select(is(b'.'), 0, b.select(has_precision, continued, b.word(NO_PRECISION))),
        }
    }
}
