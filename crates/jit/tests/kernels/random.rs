//! Random programs with divergent branches and loops, barriers, warp instructions and recursive calls, against an
//! interpreter of their trees. They are large enough to be cut into regions in every way that the planner has.

use std::fmt::Write;

use fastrand::Rng;

use crate::rig::{Rig, each, kernel, options};

const REGISTERS: usize = 8;
const THREADS: u32 = 72;

/// `mix(n, x)` keeps registers of two sizes alive across its call to itself.
const MIX: &str = ".shared .u32 tile[72];
    .func (.reg .b32 y) mix(.reg .b32 n, .reg .b32 x) {
        .reg .b64 wide; .reg .b32 m; .reg .pred last;
        mov.u32 y, x; setp.eq.u32 last, n, 0; @last ret;
        mul.wide.u32 wide, x, 0x9e3779b9; sub.u32 m, n, 1; add.u32 y, x, n;
        call (y), mix, (m, y);
        shr.u64 wide, wide, 20; cvt.u32.u64 m, wide; xor.b32 y, y, m; add.u32 y, y, n;
    }";

fn mix(n: u32, x: u32) -> u32 {
    match n {
        0 => x,
        _ => (mix(n - 1, x.wrapping_add(n)) ^ ((u64::from(x) * 0x9e37_79b9) >> 20) as u32).wrapping_add(n),
    }
}

/// Each statement also has a target register `a` and a source register `b`.
enum Kind {
    MultiplyAdd(u32),
    Set(u32),
    GuardedXor,
    Call,
    /// A shuffle of one lane with itself, which any thread may do at any time.
    Shuffle,
    /// A strong load, which makes a loop around it give other threads a turn.
    Poll,
    /// Reads the next thread's register, between two barriers.
    Rotate,
    If(Vec<Statement>, Vec<Statement>),
    /// With a count, all threads loop alike. Without one, each takes its count from `b`.
    Loop(Option<u32>, Vec<Statement>),
}

struct Statement(Kind, usize, usize);

fn generate(rng: &mut Rng, length: usize, depth: u32, uniform: bool, stops: bool) -> Vec<Statement> {
    let inner = |rng: &mut Rng, uniform| {
        let length = rng.usize(..5);
        generate(rng, length, depth + 1, uniform, stops)
    };
    let statement = |_| {
        let kind = match rng.u32(..16) {
            0 => Kind::Set(rng.u32(..)),
            1 => Kind::GuardedXor,
            2 if stops => Kind::Call,
            3 if stops => Kind::Shuffle,
            4 if stops => Kind::Poll,
            5 if stops && uniform => Kind::Rotate,
            6 | 7 if depth < 3 => Kind::If(inner(rng, false), inner(rng, false)),
            8 if depth < 3 => Kind::Loop(None, inner(rng, false)),
            9 if depth < 3 => Kind::Loop(Some(rng.u32(1..4)), inner(rng, uniform)),
            _ => Kind::MultiplyAdd(rng.u32(..) | 1),
        };
        Statement(kind, rng.usize(..REGISTERS), rng.usize(..REGISTERS))
    };
    (0..length).map(statement).collect()
}

fn write(statements: &[Statement], text: &mut String) {
    for Statement(kind, a, b) in statements {
        let test = format!("and.b32 s, r{b}, 16; setp.ne.u32 p0, s, 0;");
        let nested = |statements| {
            let mut text = String::new();
            write(statements, &mut text);
            text
        };
        let line = match kind {
            Kind::MultiplyAdd(factor) => format!("mad.lo.u32 r{a}, r{a}, {factor}, r{b};"),
            Kind::Set(value) => format!("add.u32 r{a}, t, {value};"),
            Kind::GuardedXor => format!("{test} @p0 xor.b32 r{a}, r{b}, t;"),
            Kind::Call => format!("and.b32 s, r{b}, 3; call (r{a}), mix, (s, r{a});"),
            Kind::Shuffle => format!("mov.u32 s, %lanemask_eq; shfl.sync.bfly.b32 r{a}, r{b}, 0, 31, s;"),
            Kind::Poll => format!("ld.volatile.global.u32 s, [own]; add.u32 r{a}, r{a}, s;"),
            Kind::Rotate => format!("st.shared.u32 [mine], r{b}; bar.sync 0; ld.shared.u32 r{a}, [next]; bar.sync 0;"),
            Kind::If(yes, no) => format!("{{ {test} @!p0 bra no; {} bra end; no: {} end: }}", nested(yes), nested(no)),
            Kind::Loop(count, body) => {
                let count = count.map_or(format!("r{b}"), |count| count.to_string());
                let again = "top: setp.eq.u32 p0, i, 0; @p0 bra end; sub.u32 i, i, 1;";
                format!("{{ .reg .b32 i; and.b32 i, {count}, 3; {again} {} bra top; end: }}", nested(body))
            }
        };
        writeln!(text, "{line}").unwrap();
    }
}

fn interpret(statements: &[Statement], active: &[usize], threads: &mut [[u32; REGISTERS]]) {
    for &Statement(ref kind, a, b) in statements {
        let sources: Vec<_> = threads.iter().map(|registers| registers[b]).collect();
        let those =
            |wanted: &dyn Fn(u32) -> bool| active.iter().copied().filter(|&t| wanted(sources[t])).collect::<Vec<_>>();
        let mut assign =
            |value: &dyn Fn(usize, u32) -> u32| active.iter().for_each(|&t| threads[t][a] = value(t, threads[t][a]));
        match kind {
            Kind::MultiplyAdd(factor) => assign(&|t, old| old.wrapping_mul(*factor).wrapping_add(sources[t])),
            Kind::Set(value) => assign(&|t, _| value.wrapping_add(t as u32)),
            Kind::GuardedXor => assign(&|t, old| if sources[t] & 16 != 0 { sources[t] ^ t as u32 } else { old }),
            Kind::Call => assign(&|t, old| mix(sources[t] & 3, old)),
            Kind::Shuffle => assign(&|t, _| sources[t]),
            Kind::Poll => assign(&|t, old| old.wrapping_add(t as u32)),
            Kind::Rotate => assign(&|t, _| sources[(t + 1) % sources.len()]),
            Kind::If(yes, no) => {
                interpret(yes, &those(&|source| source & 16 != 0), threads);
                interpret(no, &those(&|source| source & 16 == 0), threads);
            }
            Kind::Loop(count, body) => {
                (0..3)
                    .for_each(|round| interpret(body, &those(&|source| round < count.unwrap_or(source & 3)), threads));
            }
        }
    }
}

fn check(seed: u64, length: usize, stops: bool) {
    let program = generate(&mut Rng::with_seed(seed), length, 0, true, stops);
    let mut text = format!(
        ".reg .b32 s, mine, next; mov.u32 s, tile; mad.lo.u32 mine, t, 4, s;
        add.u32 next, t, 1; rem.u32 next, next, {THREADS}; mad.lo.u32 next, next, 4, s;"
    );
    (0..REGISTERS).for_each(|index| write!(text, "mul.lo.u32 r{index}, t, {};", 2 * index + 1).unwrap());
    write(&program, &mut text);
    (1..REGISTERS).for_each(|index| write!(text, "mad.lo.u32 r0, r0, 31, r{index};").unwrap());
    text += "st.global.u32 [own], r0;";

    let mut threads: Vec<_> = (0..THREADS).map(|t| std::array::from_fn(|index| t * (2 * index as u32 + 1))).collect();
    interpret(&program, &(0..THREADS as usize).collect::<Vec<_>>(), &mut threads);
    let digest =
        |registers: &[u32; REGISTERS]| registers.iter().fold(0u32, |sum, r| sum.wrapping_mul(31).wrapping_add(*r));
    let rig = Rig::with(&kernel(MIX, &text), options(seed.is_multiple_of(2)));
    let words =
        rig.launch("k", 1, THREADS, each(THREADS, |t| t)).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    assert_eq!(words, threads.iter().map(digest).collect::<Vec<_>>(), "seed {seed}");
}

#[test]
fn short_programs_agree_with_an_interpreter() {
    (0..60).for_each(|seed| check(seed, 1 + seed as usize % 12, true));
}

#[test]
fn long_programs_agree_with_an_interpreter() {
    (100..104).for_each(|seed| check(seed, 100, true));
}

#[test]
fn long_programs_that_never_wait_agree_with_an_interpreter() {
    (200..202).for_each(|seed| check(seed, 400, false));
}
