//! A handle in a register: what the table says of it, and accesses to its image.

use cuvee_ptx::ir::{Access, Comparison, Geometry};
use cuvee_ptx::{Space, Type};
use cuvee_ssa::{BoundImage, Builder, Function, ImageFault, Op, TexelAccess, TexelNumber, Trap, Value, Values, Width};

use crate::context::Context;
use crate::images::{HEAP_PAIRS, HEAP_SAMPLER_SLOT, SAMPLER_SLOTS, Traits, VIEW_BITS, ViewEntry};
use crate::{Capabilities, Field};

/// What an instruction asks of a handle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Needs {
    pub view: Traits,
    /// Which of the sampler's own needs count.
    pub sampler: Traits,
}

/// What no instruction uses of it is removed later, as dead code.
pub struct Handle<'b, 'f> {
    pub b: &'b Builder<'f>,
    pub geometry: Geometry,
    /// The device reads and writes an image by its descriptor's format, whatever type the shader declares.
    pub is_untyped: bool,
    pub sampler_slot: Value,
    /// A [`SamplerEntry`](crate::images::SamplerEntry).
    pub sampler: Value,
    bits: Value,
    view_slot: Value,
    /// Where the view's entry starts in the table.
    entry: Value,
    traits: Value,
    /// Whether it stands for places in descriptor heaps, where a handle may.
    is_of_heaps: Option<Value>,
    is_uniform: bool,
}

impl<'b, 'f> Handle<'b, 'f> {
    pub fn new(
        b: &'b Builder<'f>,
        register: Value,
        geometry: Geometry,
        is_surface: bool,
        context: &Context<'_>,
    ) -> Self {
        // A GPU reads only the lower half of a handle, and programs leave garbage in the upper one.
        let bits = b.resize(register, Width::B32, false);
        let of_heaps = || b.compare(slots(b, bits).1, Comparison::Eq, u64::from(HEAP_SAMPLER_SLOT));
        let is_of_heaps = context.options.heap_handles.then(of_heaps);
        let resolved =
            is_of_heaps.map_or(bits, |is_of_heaps| b.select(is_of_heaps, held_in_heaps(b, bits, is_surface), bits));
        let (view_slot, sampler_slot) = slots(b, resolved);
        let last = b.sub(b.value(Op::ImageTableLength, &[], Width::B32), u64::from(ViewEntry::WORDS));
        let start = b.add(b.mul(view_slot, u64::from(ViewEntry::WORDS)), u64::from(SAMPLER_SLOTS));
        let entry = b.umin(start, last);
        let (sampler, traits) = (table(b, sampler_slot), table(b, b.add(entry, u64::from(ViewEntry::TRAITS))));
        let is_uniform = is_argument(&b.function(), bits);
        let is_untyped = context.target.has(Capabilities::UNTYPED_TEXELS);
        Self { b, geometry, is_untyped, sampler_slot, sampler, bits, view_slot, entry, traits, is_of_heaps, is_uniform }
    }

    /// Ends the thread with a fault unless the handle suits.
    pub fn check(&self, needs: Needs) {
        let b = self.b;
        let of_sampler = b.and(b.xor(self.sampler, bits(Traits::NO_SAMPLER)), bits(needs.sampler));
        let mut needed = b.or(of_sampler, bits(needs.view));
        if let Some(is_of_heaps) = self.is_of_heaps {
            needed = b.select(is_of_heaps, needed, b.or(needed, bits(Traits::GIVEN_OUT)));
        }
        let lacking = b.and(needed, b.not(self.traits));
        b.trap_if(b.compare(lacking, Comparison::Ne, 0), Trap::Image(ImageFault::Handle), b.join(self.bits, lacking));
    }

    /// A word of the view's entry.
    pub fn word(&self, index: u32) -> Value {
        table(self.b, self.b.add(self.entry, u64::from(index)))
    }

    /// Whether the view has any of these.
    pub fn has(&self, traits: Traits) -> Value {
        self.b.compare(self.b.and(self.traits, bits(traits)), Comparison::Ne, 0)
    }

    /// Builds `access` for each kind of number, and takes the one that the view's format has.
    pub fn for_its_number(&self, access: impl Fn(TexelNumber) -> Values) -> Values {
        self.b.branch(self.has(Traits::INTEGER), || self.for_its_sign(&access), || access(TexelNumber::Float))
    }

    pub fn for_its_sign(&self, access: impl Fn(TexelNumber) -> Values) -> Values {
        self.b.branch(self.has(Traits::SIGNED), || access(TexelNumber::Signed), || access(TexelNumber::Unsigned))
    }

    /// An access that moves a texel's components as they are. PTX's types are only those of registers, where Vulkan
    /// wants the type of the format. `likely` is the instruction's.
    pub fn access(&self, access: TexelAccess, likely: TexelNumber, arguments: &[Value]) -> Values {
        match self.is_untyped {
            true => self.access_as(access, likely, arguments),
            false => self.for_its_number(|number| self.access_as(access, number, arguments)),
        }
    }

    /// `arguments` are those after the view's slot.
    pub fn access_as(&self, access: TexelAccess, number: TexelNumber, arguments: &[Value]) -> Values {
        let op = Op::BoundImage(BoundImage { access, geometry: self.geometry, number, is_uniform: self.is_uniform });
        let results = if access.writes() { 0 } else { 4 };
        self.b.emit(op, &[&[self.view_slot], arguments].concat(), &[Width::B32; 4][..results])
    }
}

fn slots(b: &Builder<'_>, handle: Value) -> (Value, Value) {
    (b.field(handle, 0, VIEW_BITS, false), b.shr(handle, u64::from(VIEW_BITS), false))
}

/// The true handle for one that stands for places in the launch's heaps. Any other gives some entry of the table.
fn held_in_heaps(b: &Builder<'_>, handle: Value, is_surface: bool) -> Value {
    let pair = slots(b, handle).0;
    let start = b.mul(b.umin(pair, u64::from(HEAP_PAIRS - 1)), 8);
    let address = b.add(Field::HeapTable.read(b), b.resize(start, Width::B64, false));
    let access = Access { offset: if is_surface { 4 } else { 0 }, read_only: true, ..Access::plain(Space::Global) };
    b.value(Op::Load(access, Type::U32), &[address], Width::B32)
}

fn bits(traits: Traits) -> u64 {
    traits.bits().into()
}

fn table(b: &Builder<'_>, index: Value) -> Value {
    b.value(Op::ImageTable, &[index], Width::B32)
}

/// Whether a value is one of the kernel's arguments, or a half of one.
fn is_argument(function: &Function, value: Value) -> bool {
    let source = function.producer(value);
    let whole = source.filter(|inst| matches!(inst.op, Op::Unary(_))).map(|inst| function.producer(inst.arguments[0]));
    whole.unwrap_or(source).is_some_and(|inst| matches!(inst.op, Op::Argument(..)))
}
