// Shades the hits that survived compaction, and sends each path on along one new ray.
//
// A path never splits, so the picture has no noise: glass follows the refracted ray, and takes its reflection
// straight from the studio.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"
#include "label.glsl"
#include "studio.glsl"

// These agree with `Material` and the bottle in scene.rs.
const uint TABLE = 0, FOIL = 1, LABEL = 2, GRAPE = 3, STALK = 4, CLEAR = 5;
const vec2 BOTTLE_AXIS = vec2(-4.5, -3);
const float BOTTLE_RADIUS = 4.1, LABEL_HEIGHT = 8.2;

// A clear material is CLEAR + 8 * (the medium outside) + (the medium inside).
// A medium is its absorption for each centimetre, and its refractive index.
vec4 medium(uint number) {
    switch (number) {
        case 1: return vec4(0.02, 0.02, 0.02, 1.5);   // glass
        case 2: return vec4(0.07, 0.62, 0.42, 1.34);  // red wine
        case 3: return vec4(0.0, 0.035, 0.22, 1.34);  // sparkling wine
        case 4: return vec4(0.0, 0.16, 0.11, 1.34);   // rose
        case 5: return vec4(0.40, 0.13, 0.42, 1.25);  // the full bottle
        default: return vec4(0, 0, 0, 1);             // air
    }
}

float fresnel(float cosine, float headOn) { return mix(headOn, 1, pow(clamp(1 - cosine, 0, 1), 5)); }

// What a matt surface receives from the studio.
vec3 irradiance(vec3 normal) {
    return vec3(0.95, 0.85, 0.72) * pow(max(dot(normal, KEY_LIGHT) * 0.8 + 0.2, 0), 1.5) +
           vec3(0.10, 0.12, 0.17) * max(normal.x, 0) + vec3(0.7, 0.25, 0.08) * max(0.25 - normal.z, 0) +
           vec3(0.05, 0.03, 0.03);
}

// The light that a surface adds, and the share of the next ray's light that it passes on.
struct Scatter {
    vec3 light, weight, direction;
};

Scatter clear(uint media, bool entering, vec3 direction, vec3 normal, float travelled) {
    vec4 from = medium(entering ? media / 8 : media % 8), to = medium(entering ? media % 8 : media / 8);
    vec3 weight = exp(-from.rgb * travelled);
    vec3 reflected = reflect(direction, normal), refracted = refract(direction, normal, from.w / to.w);
    if (refracted == vec3(0)) return Scatter(vec3(0), weight, reflected);

    float cosine = -dot(from.w > to.w ? refracted : direction, normal);
    float contrast = (from.w - to.w) / (from.w + to.w);
    float share = fresnel(cosine, contrast * contrast);
    // A reflection inside a medium seldom gets straight out.
    float escapes = from.w > 1 ? 0.25 : 1;
    return Scatter(weight * share * escapes * studio(reflected), weight * (1 - share), refracted);
}

Scatter opaque(uint material, vec3 point, vec3 direction, vec3 normal, float exposure) {
    float cosine = -dot(direction, normal);
    vec3 reflected = reflect(direction, normal);
    vec3 matt = irradiance(normal) * exposure;
    float gloss = max(dot(reflected, KEY_LIGHT), 0);
    switch (material) {
        case TABLE:
            return Scatter(vec3(0), vec3(mix(0.16, 1, exp(-150 * cosine * cosine))), reflected);
        case FOIL:
            return Scatter(vec3(0.95, 0.56, 0.14) * (0.3 * matt + 1.6 * pow(gloss, 5)), vec3(0.3, 0.18, 0.05), reflected);
        case LABEL:
            vec2 around = point.xz - BOTTLE_AXIS;
            vec2 at = vec2(atan(around.x, around.y) * BOTTLE_RADIUS, point.y - LABEL_HEIGHT);
            return Scatter(label(at) * matt * 1.5, vec3(0), reflected);
        case GRAPE:
            vec3 skin = mix(vec3(0.10, 0.008, 0.045), vec3(0.16, 0.10, 0.26), (1 - cosine) * (1 - cosine));
            return Scatter(skin * matt + 0.22 * exposure * pow(gloss, 14), vec3(fresnel(cosine, 0.025)), reflected);
        default:
            return Scatter(vec3(0.16, 0.13, 0.03) * matt, vec3(0), reflected);
    }
}

void shade(uint slot) {
    uint index = Words(frame.survivors).at[slot];
    Ray ray = Rays(frame.rays).at[index];
    Hit hit = Hits(frame.hits).at[index];
    Words triangles = Words(frame.triangles);
    Vectors positions = Vectors(frame.positions), normals = Vectors(frame.normals);
    int first = 3 * hit.triangle;
    uvec3 corners = uvec3(triangles.at[first], triangles.at[first + 1], triangles.at[first + 2]);

    // A position's w is the material, and a normal's is how much of the studio that point sees.
    vec4 a = positions.at[corners.x];
    vec3 ab = positions.at[corners.y].xyz - a.xyz, ac = positions.at[corners.z].xyz - a.xyz;
    vec4 blend = normals.at[corners.x] * (1 - hit.u - hit.v) + normals.at[corners.y] * hit.u +
                 normals.at[corners.z] * hit.v;
    vec3 point = ray.origin + hit.t * ray.direction, face = normalize(cross(ab, ac));
    bool entering = dot(face, ray.direction) < 0;
    vec3 normal = normalize(entering ? blend.xyz : -blend.xyz);
    // Near an outline, the blended normal can face away from the ray.
    normal = normalize(normal - ray.direction * max(1.02 * dot(normal, ray.direction), 0));

    uint material = uint(a.w);
    Scatter scatter = material >= CLEAR ? clear(material - CLEAR, entering, ray.direction, normal, hit.t)
                                        : opaque(material, point, ray.direction, normal, blend.w);
    if (material < CLEAR && !entering) scatter = Scatter(vec3(0.004, 0.01, 0.002), vec3(0), ray.direction);

    Path path = Paths(frame.paths).at[ray.pixel];
    path.light.rgb += path.weight.rgb * scatter.light;
    path.weight.rgb *= scatter.weight;
    path.direction.xyz = normalize(scatter.direction);
    Paths(frame.paths).at[ray.pixel] = path;

    // A path that can add nothing visible gets a ray of no length, which hits nothing.
    bool spent = dot(path.weight.rgb, vec3(1)) < 0.004;
    vec3 origin = point + face * sign(dot(face, scatter.direction)) * 2e-3;
    Rays(frame.nextRays).at[slot] = Ray(origin, ray.pixel, path.direction.xyz, spent ? 0 : FAR);
}

void main() {
    uint count = Words(frame.survivorCount).at[0], stride = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    for (uint slot = gl_GlobalInvocationID.x; slot < count; slot += stride) shade(slot);
}
