//! What the lowering refuses, and where it checks. The conformance cases run what it makes.

use rspirv::spirv::Op;

use crate::{Capabilities, Kernel, Module, Options, Refusal, Shader, Target};

fn shader(body: &str, without: Capabilities) -> Result<Shader, Refusal> {
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .entry k(.param .u64 first, .param .u64 second) {{
            .reg .b64 h, g; .reg .b32 x, d<4>; .reg .pred p;
            ld.param.u64 h, [first]; ld.param.u64 g, [second]; mov.u32 x, %tid.x; setp.eq.u32 p, x, 0;
            {body}
            ret;
        }}"
    );
    let mut target = Target::typical();
    target.capabilities.remove(without);
    let kernel = Kernel::new(&Module::new(&ptx).unwrap(), "k", &target, Options::default())?;
    kernel.shader(kernel.shape([64, 1, 1], 0))
}

fn count(shader: &Shader, op: Op) -> usize {
    let module = rspirv::dr::load_words(&shader.words).unwrap();
    module.all_inst_iter().filter(|inst| inst.class.opcode == op).count()
}

fn sample(handle: &str) -> String {
    format!("tex.2d.v4.f32.f32 {{d0, d1, d2, d3}}, [{handle}, {{x, x}}];")
}

#[test]
fn what_a_shader_cannot_do_is_refused_by_name() {
    let refused = [
        ("sured.b.add.2d.u64.trap [h, {x, x}], g;", "64-bit reduction"),
        ("tex.cube.v4.f32.s32 {d0, d1, d2, d3}, [h, {x, x, x, x}];", "cube at integer coordinates"),
        ("tex.cube.v4.f32.f32 {d0, d1, d2, d3}, [h, {x, x, x, x}], {1, 0, 0, 0};", "offset on a cube"),
        ("tex.2d.v4.f32.f32 {d0, d1, d2, d3}, [h, {x, x}], {x, x};", "maintenance8"),
    ];
    for (body, fact) in refused {
        let refusal = shader(body, Capabilities::COMPUTED_TEXEL_OFFSETS).err().expect(body).to_string();
        assert!(refusal.contains(fact) && refusal.starts_with("line 7"), "{refusal}");
    }
}

#[test]
fn a_handle_is_checked_once_on_each_path() {
    // Each place that can fault claims the report with one exchange.
    let checks = |body: String| count(&shader(&body, Capabilities::empty()).unwrap(), Op::AtomicExchange);
    assert_eq!(checks(sample("h").repeat(9)), 1);
    assert_eq!(checks(sample("h") + &sample("g") + &sample("h")), 2);
    assert_eq!(checks(format!("@p {}{}", sample("h"), sample("h"))), 2);
}

#[test]
fn only_a_device_that_goes_by_types_gets_a_sample_for_each() {
    let samples = |without| count(&shader(&sample("h"), without).unwrap(), Op::ImageSampleExplicitLod);
    assert_eq!([Capabilities::empty(), Capabilities::UNTYPED_TEXELS].map(samples), [1, 3]);
}

#[test]
fn without_handles_an_image_instruction_is_a_fault_and_needs_no_descriptors() {
    let shader = shader(&format!("@p {}", sample("h")), Capabilities::IMAGE_HANDLES).unwrap();
    assert_eq!((count(&shader, Op::TypeImage), count(&shader, Op::AtomicExchange)), (0, 1));
    assert!(!shader.interface.uses_images);
}
