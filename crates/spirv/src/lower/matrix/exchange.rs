//! Moves the elements of a matrix between the lanes of a warp, and changes their type.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{Comparison, FloatMode, Shuffle, Special, WarpOp};
use cuvee_ptx::matrix::{Element, Field, Fragment, LANES, LaneFunction, Source};
use cuvee_ssa::{Arithmetic, Builder, Op, Value, Values, Width};
use rustc_hash::FxHashMap;

/// The member mask of an instruction that all lanes are known to run together.
const WHOLE_WARP: u64 = 0;

/// A matrix in the registers of a warp.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Spread {
    pub fragment: Fragment,
    pub registers: Values,
}

/// It makes each value once, so it serves one stretch of code that all lanes run from start to end.
pub struct Exchange<'b, 'f> {
    pub b: &'b Builder<'f>,
    /// Added to the number of every lane that is read.
    lane_offset: Option<Value>,
    lane_functions: FxHashMap<LaneFunction, Value>,
    shuffles: FxHashMap<(Value, LaneFunction), Value>,
    conversions: FxHashMap<(Spread, Fragment), Values>,
}

impl<'b, 'f> Exchange<'b, 'f> {
    pub fn new(b: &'b Builder<'f>) -> Self {
        let (lane_functions, shuffles, conversions) = Default::default();
        Self { b, lane_offset: None, lane_functions, shuffles, conversions }
    }

    pub fn with_lane_offset(b: &'b Builder<'f>, offset: Value) -> Self {
        Self { lane_offset: Some(offset), ..Self::new(b) }
    }

    pub fn of_lane(&mut self, function: LaneFunction) -> Value {
        let b = self.b;
        *self.lane_functions.entry(function).or_insert_with(|| {
            let lane = b.special(Special::LaneId);
            let term =
                |it: Field| b.shl(b.and(b.shr(lane, u64::from(it.from), false), u64::from(it.mask)), u64::from(it.to));
            let varying = function.fields().into_iter().map(term).fold(b.word(0), |sum, term| b.or(sum, term));
            b.add(varying, u64::from(function.constant))
        })
    }

    /// What another lane has.
    pub fn shuffle(&mut self, value: Value, from: LaneFunction) -> Value {
        let b = self.b;
        if (from.is_own_lane() && self.lane_offset.is_none()) || b.as_constant(value).is_some() {
            return value;
        } else if let Some(&known) = self.shuffles.get(&(value, from)) {
            return known;
        }
        let lane = self.lane_offset.into_iter().fold(self.of_lane(from), |lane, offset| b.add(lane, offset));
        let word = |word| {
            b.emit(Op::Warp(WarpOp::Shuffle(Shuffle::Index)), &[word, lane, b.word(WHOLE_WARP)], &[Width::B32])[0]
        };
        let result = match b.width(value) {
            Width::B64 => b.halves(value).map(word).into_iter().reduce(|low, high| b.join(low, high)).unwrap_or(value),
            _ => word(value),
        };
        self.shuffles.insert((value, from), result);
        result
    }

    /// The register that holds each lane's `source`, and the element's place in it.
    pub fn holder(&mut self, matrix: &Spread, source: Source) -> (Value, LaneFunction) {
        let (b, per_register) = (self.b, matrix.fragment.element.per_register());
        let number = LaneFunction::of(|lane| source.index.at(lane) / per_register);
        let mut candidates: Vec<_> = (0..LANES).map(|lane| number.at(lane)).collect();
        candidates.sort_unstable();
        candidates.dedup();
        let mut register = self.shuffle(matrix.registers[candidates[0] as usize], source.lane);
        for &candidate in &candidates[1..] {
            let is_it = b.compare(self.of_lane(number), Comparison::Eq, u64::from(candidate));
            register = b.select(is_it, self.shuffle(matrix.registers[candidate as usize], source.lane), register);
        }
        (register, LaneFunction::of(|lane| source.index.at(lane) % per_register))
    }

    /// One element, extended with zeros.
    pub fn element(&mut self, matrix: &Spread, source: Source) -> Value {
        let (b, element, (register, place)) = (self.b, matrix.fragment.element, self.holder(matrix, source));
        if element.per_register() == 1 {
            return register;
        }
        let shift = b.mul(self.of_lane(place), u64::from(element.bits()));
        b.field(b.shr(register, shift, false), 0, element.bits(), false)
    }

    /// A register of these elements, with zeros where there is none.
    pub fn register(&mut self, matrix: &Spread, sources: &[Option<Source>]) -> Value {
        let follows = |first: Source| {
            let is_next = |(place, source): (u32, &Option<Source>)| {
                let index =
                    LaneFunction::of(|lane| first.index.at(lane) / sources.len() as u32 * sources.len() as u32 + place);
                *source == Some(Source { index, ..first })
            };
            (0..).zip(sources).all(is_next)
        };
        if let Some(first) = sources[0].filter(|&first| follows(first)) {
            return self.holder(matrix, first).0;
        }
        let b = self.b;
        let parts: Values =
            sources.iter().map(|source| source.map_or(b.word(0), |it| self.element(matrix, it))).collect();
        b.pack(&parts, matrix.fragment.element.bits())
    }

    /// The same matrix in another layout and type. Cells of any matrix but the first become zeros.
    pub fn convert(&mut self, matrix: &Spread, to: &Fragment) -> Values {
        let key = (matrix.clone(), to.clone());
        if let Some(known) = self.conversions.get(&key) {
            return known.clone();
        }
        let (b, matrix, per_register) = (self.b, retyped(self.b, matrix, to.element), to.element.per_register());
        let padding = LaneFunction::of(|lane| to.cell(lane, 0).matrix);
        let source =
            |index| (to.cell(0, index).matrix == 0).then(|| matrix.fragment.source(|lane| to.cell(lane, index)));
        let register = |number| {
            let sources: Vec<_> = (number * per_register..).take(per_register as usize).map(source).collect();
            let register = self.register(&matrix, &sources);
            b.select(b.compare(self.of_lane(padding), Comparison::Ne, 0), 0, register)
        };
        let registers: Values = (0..to.registers()).map(register).collect();
        self.conversions.insert(key, registers.clone());
        registers
    }
}

/// The same elements in the same lanes, in another type.
pub fn retyped(b: &Builder<'_>, matrix: &Spread, to: Element) -> Spread {
    let from = matrix.fragment.element;
    if from == to {
        return matrix.clone();
    }
    let element = |index| {
        let (register, shift) = matrix.fragment.slot(index);
        converted(b, b.field(matrix.registers[register as usize], shift, from.bits(), from == Element::S4), from, to)
    };
    let elements: Vec<_> = (0..matrix.fragment.elements()).map(element).collect();
    let registers = elements.chunks(to.per_register() as usize).map(|parts| b.pack(parts, to.bits())).collect();
    Spread { fragment: Fragment { element: to, ..matrix.fragment.clone() }, registers }
}

/// One element as a wider type or, from `f32`, as the nearest `f16`. An integer is extended already.
pub fn converted(b: &Builder<'_>, value: Value, from: Element, to: Element) -> Value {
    let convert = |value, from, to| {
        let conversion = Arithmetic::Convert { to, from, mode: FloatMode::default(), integral: false };
        b.value(Op::Arithmetic(conversion), &[value], Width::B32)
    };
    match (from, to) {
        (Element::F16, Element::F32) => convert(value, Type::F16, Type::F32),
        (Element::F32, Element::F16) => convert(value, Type::F32, Type::F16),
        (Element::Bf16, Element::F32) => b.shl(value, 16),
        (Element::Tf32, Element::F32) => b.and(value, !0x1fff),
        (Element::E4m3, Element::F16) => convert(value, Type::E4m3, Type::F16),
        (Element::E5m2, Element::F16) => b.shl(value, 8),
        (Element::E4m3 | Element::E5m2, Element::F32) => {
            converted(b, converted(b, value, from, Element::F16), Element::F16, to)
        }
        _ => value,
    }
}
