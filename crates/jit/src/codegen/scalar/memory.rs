//! Addresses, their checks, and one thread's loads and stores.
//!
//! Global and generic addresses are host addresses. Each other space is a *window*: its addresses are 32-bit offsets
//! from a base, and its check is one comparison with the window's size. A global check compares with the range that
//! the instruction used last, and asks the runtime only when that fails.

use std::mem::offset_of;
use std::ops::Range;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, Value};
use cuvee_ptx::ir::{Access, Ordering};
use cuvee_ptx::{Space, Type};
use cuvee_ssa::{self as ssa, Binary, InstData, Op, Symbol, Unary, Width};

use crate::arena::{Arena, CACHE_WAYS, CacheEntry};
use crate::codegen::Emitter;
use crate::codegen::batches::Batch;
use crate::codegen::values::{ALLOWED, UNCHANGING, Values, is_window, sized_type};
use crate::runtime::{Accesses, Member, Site, Task};

/// A host address, split as the host's instructions take it.
#[derive(Clone, Copy)]
pub struct Place {
    pub base: Value,
    pub offset: i32,
}

impl Emitter<'_> {
    /// The host address at which a space's address 0 lies, as a value and a constant to add to it.
    pub fn window(&mut self, space: Space) -> (Value, i32) {
        match space {
            Space::Shared => (self.arena, offset_of!(Arena, shared) as i32),
            Space::Param => (self.arena, offset_of!(Arena, arguments) as i32),
            Space::Const => (self.constant(I64, self.unit.variables.constant_base()), 0),
            Space::Local => {
                let (plan, thread) = (self.unit.plan, self.thread);
                let number = self.ins().band_imm_u(thread, i64::from(plan.stack_mask()));
                let own = self.ins().imul_imm_u(number, i64::from(plan.stack_stride()));
                let stacks = self.uniform(I64, offset_of!(Arena, stacks));
                (self.ins().iadd(stacks, own), 0)
            }
            _ => (self.constant(I64, 0), 0),
        }
    }

    pub fn window_size(&mut self, space: Space) -> Value {
        match space {
            Space::Shared => self.uniform(I32, offset_of!(Arena, shared_bytes)),
            Space::Param => self.constant(I32, self.unit.parameter_bytes.into()),
            Space::Local => self.stack_top(),
            _ => self.constant(I32, self.unit.variables.constant_bytes()),
        }
    }

    /// The address in its window that a value is, if that is a constant.
    fn constant_address(&self, address: ssa::Value) -> Option<u64> {
        let function = self.function;
        let mut producer = function.producer(address);
        if let Some(InstData { op: Op::Unary(Unary::Low), arguments, .. }) = producer {
            producer = function.producer(arguments[0]);
        }
        match producer.map(|inst| inst.op) {
            Some(Op::Address(Symbol::Variable(id))) => Some(self.unit.variables.address_in_space(id)),
            _ => function.as_constant(address),
        }
    }

    /// Whether some bytes at a constant address are aligned to `align`, and inside their window in every launch.
    fn are_known_valid(&self, address: ssa::Value, space: Space, span: &Range<i64>, align: u32) -> bool {
        let size = match space {
            Space::Shared => self.unit.plan.shared.dynamic_offset,
            Space::Const => self.unit.variables.constant_bytes(),
            Space::Param => self.unit.parameter_bytes.into(),
            Space::Local if self.region.is_kernel => self.function.frame_bytes.into(),
            _ => 0,
        };
        let (start, length) = (self.constant_address(address), span.end.wrapping_sub(span.start) as u64);
        let offset = start.map(|start| start.wrapping_add_signed(span.start));
        offset.is_some_and(|offset| offset.is_multiple_of(align.into()) && offset < size && length <= size - offset)
    }

    pub fn is_known_valid(&self, batch: &Batch) -> bool {
        self.are_known_valid(batch.address, batch.space, &batch.span, batch.bytes)
    }

    /// Describes accesses of `bytes`, a power of two, and gives them a cache entry.
    pub fn site(&mut self, space: Space, bytes: u32) -> Site {
        let size_log2 = bytes.ilog2() as usize;
        let uses = &mut self.checked_accesses[size_log2];
        *uses += usize::from(!is_window(space));
        Site { space, bytes, cache_entry: size_log2 * CACHE_WAYS + *uses % CACHE_WAYS }
    }

    pub fn accesses(&self, site: Site, members: Vec<Member>, stride: Option<i64>, moves_data: bool) -> Accesses {
        Accesses { site, members, stride, moves_data, is_checked: self.unit.bounds_checks }
    }

    /// The start of the range that a site may use without asking, and how many of its accesses fit in that range.
    pub fn allowed_range(&mut self, site: Site) -> [Value; 2] {
        if is_window(site.space) {
            let size = self.window_size(site.space);
            return [self.constant(I32, 0), self.ins().ushr_imm_u(size, i64::from(site.bytes.ilog2()))];
        }
        let (arena, entry) = (self.arena, offset_of!(Arena, cache) + site.cache_entry * size_of::<CacheEntry>());
        [offset_of!(CacheEntry, start), offset_of!(CacheEntry, count)]
            .map(|field| self.ins().load(I64, MemFlagsData::trusted(), arena, (entry + field) as i32))
    }

    /// Whether the access at `address` is allowed, and the one so many accesses `further` on as well.
    pub fn is_allowed(&mut self, site: Site, address: Value, further: i64) -> Value {
        let further = (further != 0).then(|| self.constant(self.type_of(address), further as u64));
        self.are_allowed(site, address, further)
    }

    /// The same, for a distance that the code computes.
    pub fn are_allowed(&mut self, site: Site, address: Value, further: Option<Value>) -> Value {
        let [start, count] = self.allowed_range(site);
        // The rotation moves the bits of a misaligned address to the top, so one comparison covers both.
        let offset = self.ins().isub(address, start);
        let mut index = self.ins().rotr_imm_u(offset, i64::from(site.bytes.ilog2()));
        if let Some(further) = further {
            let last = self.ins().iadd(index, further);
            index = self.ins().umax(index, last);
        }
        self.ins().icmp(IntCC::UnsignedLessThan, index, count)
    }

    /// Checks accesses at offsets from `address`, of which the lowest is `lowest`.
    fn check(&mut self, (site, members): (Site, Vec<Member>), address: Value, lowest: i64, further: i64) {
        let first = self.plus(address, lowest);
        let allowed = self.is_allowed(site, first, further);
        let ([missed, next], done) = (std::array::from_fn(|_| self.builder.create_block()), self.done);
        self.ins().brif(allowed, next, &[], missed, &[]);
        self.continue_aside(missed);
        let callout = self.callout(Task::Access(self.accesses(site, members, None, false)), Vec::new(), Vec::new());
        if is_window(site.space) {
            let address = self.resize(address, I64);
            self.jump(self.fault, &[callout, self.thread, address]);
        } else {
            self.set_row(0, &[address]);
            let only_lane = self.constant(I64, 1);
            self.call_runtime(callout, only_lane);
            let faulted = self.has_faulted();
            self.ins().brif(faulted, done, &[], next, &[]);
        }
        self.continue_in(next);
    }

    pub fn check_batch(&mut self, batch: &Batch, address: Value) {
        if self.unit.bounds_checks && !self.is_known_valid(batch) {
            let site = self.site(batch.space, batch.bytes);
            self.check((site, batch.members.clone()), address, batch.span.start, batch.further());
        }
    }

    /// The host address of an access that is valid.
    fn place(&mut self, address: Value, access: Access) -> Place {
        let (start, offset) = match i32::try_from(access.offset) {
            Ok(offset) if offset.unsigned_abs() < 1 << 30 => (self.bits_of(address), offset),
            _ => (self.plus(address, access.offset), 0),
        };
        if !is_window(access.space) {
            return Place { base: start, offset };
        }
        // Compilers add offsets to negative bases, and the 32-bit sum wraps. Extending the sign does the same.
        let ((base, fixed), start) = (self.window(access.space), self.ins().sextend(I64, start));
        Place { base: self.ins().iadd(base, start), offset: offset + fixed }
    }

    /// Checks an access of `bytes` that is in no batch.
    pub fn checked_place(&mut self, address: Value, access: Access, bytes: u32, is_write: bool) -> Place {
        if self.unit.bounds_checks {
            let member = Member { offset: access.offset, line: self.line, is_write, element_bytes: bytes };
            let site = self.site(access.space, bytes);
            self.check((site, vec![member]), address, access.offset, 0);
        }
        self.place(address, access)
    }

    /// How many values one host access moves, and in what type. Programs count on another block seeing up to 16 bytes
    /// of a vector change at once, as CUB does with a tile's status and value.
    fn unit_of(access: Access, element: clif::Type, count: usize) -> (usize, clif::Type) {
        let count = if is_window(access.space) { 1 } else { count.min((16 / element.bytes()) as usize) };
        match element.bytes() * count as u32 {
            _ if count == 1 => (1, element),
            16 => (count, element.by(count as u32).unwrap_or(element)),
            _ => (count, I64),
        }
    }

    pub fn load(&mut self, access: Access, ty: Type, inst: &InstData, address: Value) -> Values {
        let (mut place, bytes) = (self.place(address, access), ty.bytes() * inst.results.len() as u32);
        // Such a load is valid wherever it is put.
        let span = access.offset..access.offset.wrapping_add(bytes.into());
        let is_constant = matches!(access.space, Space::Const | Space::Param)
            && self.are_known_valid(inst.arguments[0], access.space, &span, bytes);
        let wanted = self.preferred_type(inst.results[0]);
        let element = if ty.bits() < 32 { sized_type(ty.bytes()) } else { wanted };
        let ((count, unit), mut values) = (Self::unit_of(access, element, inst.results.len()), Values::new());
        while values.len() < inst.results.len() {
            let whole = if access.is_strong() && !is_window(access.space) && unit.bytes() <= 8 {
                let pointer = self.plus(place.base, place.offset.into());
                self.ins().atomic_load(unit.as_int(), ALLOWED, pointer)
            } else {
                self.ins().load(unit, if is_constant { UNCHANGING } else { ALLOWED }, place.base, place.offset)
            };
            values.extend((0..count).map(|index| match count {
                1 => self.resize(whole, wanted),
                _ if unit.is_vector() => self.ins().extractlane(whole, index as u8),
                _ => self.unary([Unary::Low, Unary::High][index], whole, Width::B32),
            }));
            place.offset += unit.bytes() as i32;
        }
        values
    }

    pub fn store(&mut self, access: Access, ty: Type, arguments: &[Value]) {
        let (mut place, values) = (self.place(arguments[0], access), &arguments[1..]);
        // On x86-64 every store is a release.
        if access.ordering == Ordering::Release && !cfg!(target_arch = "x86_64") {
            self.ins().fence();
        }
        let element = if ty.bits() < 32 { sized_type(ty.bytes()) } else { self.type_of(values[0]) };
        let (count, unit) = Self::unit_of(access, element, values.len());
        for values in values.chunks(count) {
            let values: Values = values.iter().map(|&value| self.resize(value, element)).collect();
            let whole = match count {
                1 => values[0],
                _ if unit.is_vector() => self.vector_of(&values),
                _ => self.binary(Binary::Join, values[0], values[1], None),
            };
            self.ins().store(ALLOWED, whole, place.base, place.offset);
            place.offset += unit.bytes() as i32;
        }
    }

    /// Puts values of one type, which together have 16 bytes, into a vector.
    pub fn vector_of(&mut self, values: &[Value]) -> Value {
        let ty = self.type_of(values[0]).by(values.len() as u32).expect("the count is a power of two");
        let first = self.ins().scalar_to_vector(ty, values[0]);
        (1..).zip(&values[1..]).fold(first, |vector, (lane, &value)| self.ins().insertlane(vector, value, lane as u8))
    }

    pub fn copy_async(&mut self, (to, from): (Access, Access), bytes: u32, arguments: &[Value]) {
        let (target, length) = (self.checked_place(arguments[0], to, bytes, true), self.bits_of(arguments[2]));
        let [partial, each_byte, next] = std::array::from_fn(|_| self.builder.create_block());
        let is_whole = self.compare_with(IntCC::UnsignedGreaterThanOrEqual, length, bytes.into());
        self.proceed_if(is_whole, partial);
        let source = self.checked_place(arguments[1], from, bytes, false);
        let value = self.ins().load(sized_type(bytes), ALLOWED, source.base, source.offset);
        self.ins().store(ALLOWED, value, target.base, target.offset);
        self.jump(next, &[]);

        // The bytes that are not read need not exist, so the others are checked one by one.
        self.continue_aside(partial);
        let zero = self.constant(I64, 0);
        let zeros = self.resize(zero, sized_type(bytes));
        self.ins().store(ALLOWED, zeros, target.base, target.offset);
        self.jump(each_byte, &[zero]);
        let index = self.builder.append_block_param(each_byte, I64);
        self.continue_aside(each_byte);
        let length = self.resize(length, I64);
        let more = self.ins().icmp(IntCC::UnsignedLessThan, index, length);
        self.proceed_if(more, next);
        let start = self.bits_of(arguments[1]);
        let (from_byte, to_byte) = (self.ins().iadd(start, index), self.ins().iadd(target.base, index));
        let source = self.checked_place(from_byte, from, 1, false);
        let byte = self.ins().load(I8, ALLOWED, source.base, source.offset);
        self.ins().store(ALLOWED, byte, to_byte, target.offset);
        let following = self.plus(index, 1);
        self.jump(each_byte, &[following]);
        self.continue_in(next);
    }

    fn window_start(&mut self, space: Space) -> Value {
        let (base, offset) = self.window(space);
        self.plus(base, offset.into())
    }

    /// `cvta`. Compilers add offsets to negative bases, and the 32-bit sum wraps. Extending the sign does the same.
    pub fn generic_address(&mut self, space: Space, address: Value) -> Value {
        if !is_window(space) {
            return address;
        }
        let (offset, start) =
            (self.unary(Unary::Extend { signed: true }, address, Width::B64), self.window_start(space));
        self.ins().iadd(start, offset)
    }

    /// `cvta.to`, in 64 bits.
    pub fn address_in(&mut self, space: Space, address: Value) -> Value {
        let (address, start) = (self.bits_of(address), self.window_start(space));
        self.ins().isub(address, start)
    }

    /// As on a GPU, the global window is all that is left, and holds the parameters' window too.
    pub fn is_space(&mut self, space: Space, address: Value) -> Value {
        let plan = self.unit.plan;
        let size = match space {
            Space::Shared => u64::from(crate::MAX_SHARED_BYTES) + plan.shared.reserved_bytes,
            Space::Local => plan.calls.stack_bytes(plan.kernel, plan.frame_align).into(),
            Space::Const => self.unit.variables.constant_bytes(),
            Space::Param => self.unit.parameter_bytes.into(),
            _ => {
                let [a, b, c] = [Space::Shared, Space::Local, Space::Const].map(|other| self.is_space(other, address));
                let either = self.ins().bor(a, b);
                let any = self.ins().bor(either, c);
                return self.ins().bxor_imm_u(any, 1);
            }
        };
        let offset = self.address_in(space, address);
        self.compare_with(IntCC::UnsignedLessThan, offset, size)
    }
}
