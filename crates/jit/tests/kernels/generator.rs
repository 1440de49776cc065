//! Seeded random programs, on which the back ends are compared.
//!
//! They have tangles of jumps with several entries, divergent and uniform branches, barriers, warp instructions, calls,
//! early exits, and accesses of every width at indices that are consecutive, nearly so, or scattered. No thread reads
//! what another writes without a barrier between, so each program has one right answer.

use fastrand::Rng;

use super::text::kernel;

pub const BLOCKS: u32 = 2;
pub const THREADS: u32 = 72;
/// Each thread has a word of the buffer in each of eight rows, and four words together in the next four. Then
/// comes a table that is only read.
const ROWS: u32 = 12;
const TABLE_WORDS: u32 = 1024;
const ROW_BYTES: u32 = 4 * BLOCKS * THREADS;

const DECLARATIONS: &str = ".shared .align 16 .u32 tile[72], counts[72];
    .func (.param .b32 y) fold(.param .b64 pointer, .param .b16 small) {
        .reg .b32 a, b; .reg .b64 p; .reg .pred odd;
        ld.param.b64 p, [pointer]; ld.param.s16 a, [small]; ld.u32 b, [p]; and.b32 a, a, -3; st.param.b32 [y], a;
        setp.lt.s32 odd, a, 0; @odd ret;
        add.u32 b, b, a; st.u32 [p], b; st.param.b32 [y], b;
    }";

/// Which threads are known to run a statement together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Company {
    Any,
    Warp,
    Block,
}

struct Writer {
    rng: Rng,
    depth: u32,
    has_subnormals: bool,
}

impl Writer {
    fn pick<'c>(&mut self, choices: &[&'c str]) -> &'c str {
        choices[self.rng.usize(..choices.len())]
    }

    fn register(&mut self) -> String {
        format!("r{}", self.rng.u32(..8))
    }

    /// Many of these lie at the edges of what the analysis of strides knows.
    fn constant(&mut self) -> i32 {
        [0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 24, 31, 32, 40, 63, -1, -4, -8, -20, i32::MAX - 11, i32::MIN]
            [self.rng.usize(..21)]
    }

    fn operand(&mut self) -> String {
        match self.rng.u32(..5) {
            0 | 1 => self.constant().to_string(),
            2 => self.pick(&["t", "u", "lane"]).to_owned(),
            _ => self.register(),
        }
    }

    /// Sets `p0`.
    fn test(&mut self) -> String {
        let (comparison, ty) = (self.pick(&["lt", "le", "gt", "ge", "eq", "ne"]), self.pick(&["u32", "s32"]));
        match self.rng.u32(..3) {
            0 => format!("and.b32 s, {}, {}; setp.ne.u32 p0, s, 0;", self.register(), 1 << self.rng.u32(..6)),
            1 => format!("setp.{comparison}.{ty} p0, {}, {};", self.pick(&["t", "u", "lane"]), self.operand()),
            _ => format!("setp.{comparison}.{ty} p0, {}, {};", self.register(), self.operand()),
        }
    }

    fn arithmetic(&mut self) -> String {
        let (to, a, b) = (self.register(), self.operand(), self.operand());
        let op = self.pick(&[
            "add.u32",
            "add.u32",
            "sub.u32",
            "mul.lo.u32",
            "mul.hi.s32",
            "and.b32",
            "or.b32",
            "xor.b32",
            "shl.b32",
            "shr.u32",
            "shr.s32",
            "min.s32",
            "max.s32",
            "min.u32",
            "max.u32",
            "div.u32",
            "div.s32",
            "rem.u32",
            "rem.s32",
        ]);
        let sign = self.pick(&["u32", "s32"]);
        match self.rng.u32(..9) {
            // As floats, the constants are zeros of both signs, subnormals and NaNs.
            4 => {
                let [inner, outer] = [(); 2].map(|()| self.pick(&["min", "max"]));
                let (test, f32) =
                    (self.pick(&["lt", "geu", "eq", "nan"]), if self.has_subnormals { ".f32" } else { ".ftz.f32" });
                format!(
                    "mov.b32 s, {a}; mov.b32 w0, {b}; {inner}{f32} s, s, w0; {outer}{f32} s, {to}, s; setp.{test}{f32} p0, s, w0; selp.b32 {to}, t, {to}, p0;"
                )
            }
            0 => format!("{} selp.b32 {to}, {a}, {b}, p0;", self.test()),
            1 => format!("{} @p0 {op} {to}, {a}, {b};", self.test()),
            2 => format!(
                "mad.wide.{sign} d1, {a}, {}, d1; mov.b64 {{s, {to}}}, d1; xor.b32 {to}, {to}, s;",
                self.constant()
            ),
            3 => format!(
                "mov.b32 s, {a}; cvt.rn.f32.{sign} s, s; fma.rn.f32 s, s, 0.75, 3.0; cvt.rzi.{sign}.f32 {to}, s;"
            ),
            _ => format!("{op} {to}, {a}, {b};"),
        }
    }

    /// Sets `s` to an index below 128.
    fn index(&mut self) -> String {
        match self.rng.u32(..5) {
            // The lanes of some groups have the same one, which no analysis knows.
            4 => format!("add.u32 s, t, {}; div.u32 s, s, 19;", self.rng.u32(..50)),
            0 => format!("add.u32 s, t, {};", self.rng.u32(..50)),
            1 => format!("add.u32 s, t, {}; max.s32 s, s, 0; min.s32 s, s, 60;", self.constant()),
            2 => "sub.u32 s, 100, t;".to_owned(),
            _ => format!("and.b32 s, {}, 127;", self.register()),
        }
    }

    fn access(&mut self) -> String {
        let (a, b, index) = (self.register(), self.register(), self.index());
        let forms = [("u8", 1), ("s16", 2), ("u32", 4), ("v2.u16", 4), ("v2.u32", 8), ("v4.u32", 16)];
        let (form, bytes) = forms[self.rng.usize(..forms.len())];
        let values = match &form[..2] {
            "v2" => format!("{{{a}, s}}"),
            "v4" => format!("{{{a}, s, w0, w1}}"),
            _ => a.clone(),
        };
        match self.rng.u32(..9) {
            7 => {
                let field = |_| format!("ld.global.u32 s, [d0+{}]; mad.lo.u32 {a}, {a}, 3, s;", 4 * self.rng.u32(..9));
                let fields: String = (0..6).map(field).collect();
                format!("{index} mad.wide.u32 d0, s, {}, table; {fields}", 4 << self.rng.u32(..3))
            }
            8 => format!("mov.u32 w0, counts; mad.lo.u32 w0, t, 4, w0; atom.shared.max.s32 {a}, [w0], {b};"),
            0 | 1 => format!(
                "{index} mad.wide.s32 d0, s, {bytes}, table; ld.global.{form} {values}, [d0]; add.u32 {b}, {b}, s;"
            ),
            // The index wraps around inside a group, and the pointer makes up for it in the lanes that load.
            2 => format!("sub.u32 s, t, 4; mad.wide.u32 d0, s, 4, table; setp.ge.u32 p0, t, 4; @p0 ld.u32 {a}, [d0];"),
            3 if bytes == 4 => format!("mov.u32 s, {b}; st.global.{form} [own], {values}; ld.u32 {b}, [own];"),
            3 => format!("mov.u32 s, {b}; st.{form} [wide], {values};"),
            4 => format!(
                "and.b32 s, {b}, 12; mov.u32 w0, own_array; add.u32 s, s, w0; st.local.u32 [s], {a}; ld.local.u32 {b}, [w0+4];"
            ),
            5 => format!("atom.global.add.u32 {a}, [wide], {b};"),
            _ => format!(
                "cvta.local.u64 d0, own_array; {{ .param .b64 x; .param .b16 h; .param .b32 y; \
                st.param.b64 [x], d0; st.param.b16 [h], {b}; call (y), fold, (x, h); ld.param.b32 {a}, [y]; }}"
            ),
        }
    }

    /// Something that the living threads of a warp, which are `members`, do together.
    fn in_warp(&mut self) -> String {
        let (a, b, test) = (self.register(), self.register(), self.test());
        match self.rng.u32(..8) {
            0 | 1 => {
                let bits = self.rng.u32(..32);
                format!(
                    "shfl.sync.bfly.b32 w0, {b}, {bits}, 31, members; xor.b32 s, lane, {bits}; bfe.u32 s, members, s, 1; \
                     setp.ne.u32 p0, s, 0; selp.b32 {a}, w0, {a}, p0;"
                )
            }
            2 => format!("{test} vote.sync.ballot.b32 {a}, p0, members;"),
            3 => format!("redux.sync.add.u32 {a}, {b}, members;"),
            4 => format!("and.b32 s, {b}, 5; match.any.sync.b32 {a}, s, members;"),
            5 => format!("{test} vote.sync.ballot.b32 s, p0, members; @p0 redux.sync.max.s32 {a}, {b}, s;"),
            6 => format!(
                "{test} and.b32 s, t, 3; setp.ne.and.u32 p0, s, {}, p0; vote.sync.ballot.b32 members, !p0, members; @p0 exit;",
                self.rng.u32(..5)
            ),
            // The lanes meet at two different instructions.
            _ => self.either(&test, |this| {
                format!("redux.sync.xor.b32 {}, {b}, members; {}", this.register(), this.arithmetic())
            }),
        }
    }

    fn in_block(&mut self) -> String {
        let exchange = |this: &mut Self| {
            let (a, b, test, index) = (this.register(), this.register(), this.test(), this.index());
            format!(
                "mov.u32 w0, tile; mad.lo.u32 w1, t, 4, w0; {test} @p0 st.shared.u32 [w1], {b}; bar.sync 0; \
                 {index} rem.u32 s, s, {THREADS}; mad.lo.u32 w1, s, 4, w0; ld.shared.u32 {a}, [w1]; bar.sync 0;"
            )
        };
        match self.rng.u32(..6) {
            0 | 1 => format!("{} bar.red.popc.u32 {}, 0, p0;", self.test(), self.register()),
            // The warps meet at two different instructions.
            2 => self.either("setp.lt.u32 p0, t, 32;", exchange),
            _ => exchange(self),
        }
    }

    fn either(&mut self, test: &str, mut side: impl FnMut(&mut Self) -> String) -> String {
        format!("{{ {test} @!p0 bra no; {} bra end; no: {} end: }}", side(self), side(self))
    }

    /// Blocks that jump to each other at random, until a thread's fuel runs out.
    fn tangle(&mut self) -> String {
        let count = self.rng.u32(2..5);
        let mut text = format!("{{ .reg .b32 fuel; mov.u32 fuel, 5; targets: .branchtargets L<{count}>; ");
        text += &format!("rem.u32 s, {}, {count}; brx.idx s, targets;\n", self.operand());
        for label in 0..count {
            let (body, test, target) = (self.statements(2, Company::Any), self.test(), self.rng.u32(..count));
            text += &format!(
                "L{label}: {body} sub.u32 fuel, fuel, 1; setp.le.s32 p1, fuel, 0; @p1 bra out; {test} @p0 bra L{target};\n"
            );
        }
        text + "out: }"
    }

    fn statement(&mut self, company: Company) -> String {
        let may_nest = self.depth < 4;
        match self.rng.u32(..20) {
            0..4 => self.access(),
            4 if company == Company::Block => self.in_block(),
            4 | 5 if company >= Company::Warp => self.in_warp(),
            // These stop a thread alone, so threads come to one point from different iterations.
            6 => format!(
                "mov.u32 s, %lanemask_eq; shfl.sync.bfly.b32 {}, {}, 0, 31, s;",
                self.register(),
                self.register()
            ),
            7 if self.rng.bool() => format!("ld.volatile.global.u32 {}, [wide];", self.register()),
            8 | 9 if may_nest => {
                let test = self.test();
                self.either(&test, |this| this.statements(3, Company::Any))
            }
            10 if may_nest => format!("{{ setp.eq.u32 p0, u, 0; @p0 bra end; {} end: }}", self.statements(3, company)),
            11 | 12 if may_nest => {
                let (count, company) =
                    if self.rng.bool() { ("u".to_owned(), company) } else { (self.register(), Company::Any) };
                let (body, sum) = (self.statements(4, company), self.register());
                let leave = if company == Company::Any { self.test() + " @p0 bra end;" } else { String::new() };
                format!(
                    "{{ .reg .b32 i, n; and.b32 n, {count}, 3; mov.u32 i, 0; top: {body} {leave} add.u32 i, i, 1; \
                     setp.le.u32 p0, i, n; @p0 bra top; end: add.u32 {sum}, {sum}, i; }}"
                )
            }
            13 if may_nest => self.tangle(),
            14 if may_nest && company >= Company::Warp => {
                let by_vote = self.test() + " vote.sync.any.pred p0, p0, members;";
                let test = self.pick(&["setp.ge.u32 p0, t, 32;", &by_vote]).to_owned();
                self.either(&test, |this| this.statements(4, Company::Warp))
            }
            _ => self.arithmetic(),
        }
    }

    fn statements(&mut self, most: usize, company: Company) -> String {
        self.depth += 1;
        let text = (0..self.rng.usize(1..=most)).map(|_| self.statement(company) + "\n").collect();
        self.depth -= 1;
        text
    }
}

/// A device that cannot keep single-precision subnormals gets a program that flushes them.
pub fn program(seed: u64, has_subnormals: bool) -> String {
    let mut writer = Writer { rng: Rng::with_seed(seed), depth: 0, has_subnormals };
    let mut body = format!(
        ".reg .b32 s, u, id, lane, members, w<2>; .reg .b64 table, wide; .local .align 16 .u32 own_array[4];
        mov.u32 id, r0; mov.u32 u, %ctaid.x; mov.u32 lane, %laneid; add.u64 table, words, {};
        mad.wide.u32 wide, id, 16, words; add.u64 wide, wide, {}; mov.u64 d1, 5; mov.u32 w0, 1; mov.u32 w1, 2;
        st.local.v4.u32 [own_array], {{t, 1, 2, 3}}; mov.u32 s, tile; mad.lo.u32 s, t, 4, s; st.shared.u32 [s], t;
        mov.u32 s, counts; mad.lo.u32 s, t, 4, s; st.shared.u32 [s], 0;
        setp.lt.u32 p0, t, 64; selp.b32 members, -1, 0xff, p0; bar.sync 0;\n",
        ROWS * ROW_BYTES,
        8 * ROW_BYTES
    );
    body.extend(
        (0..8).map(|index| format!("add.u32 r{index}, {}, {};", writer.pick(&["t", "u", "id"]), writer.constant())),
    );
    body += &writer.statements(16, Company::Block);
    body += &format!("{} @p0 exit; {}", writer.test(), writer.statements(3, Company::Any));
    body.extend((0..8).map(|index| format!("st.global.u32 [own+{}], r{index};", index * ROW_BYTES)));
    kernel(DECLARATIONS, &body)
}

/// What the buffer holds at the start.
pub fn words() -> Vec<u32> {
    (0..ROWS * ROW_BYTES / 4 + TABLE_WORDS).map(|index| index.wrapping_mul(0x9e37_79b9)).collect()
}

/// The seeds of a test that tries so many, unless `CUVEE_TEST_PROGRAMS` asks for another number.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("CUVEE_TEST_PROGRAMS").map_or(usual, |count| count.parse().unwrap())
}
