"""Does each job on simulated data, on a running service, and saves the results in the current folder.

python with_python.py http://localhost:8000
"""

import sys

import nibabel

import scanside
from scanside import samples

head, knee = samples.head(), samples.knee()
positioned_b1 = nibabel.Nifti1Image(head.b1, head.affine)

with scanside.Client(sys.argv[1]) as client:
    shim = client.design_shim(head.b1, head.mask, mode="slice")
    # RAS suits a simulation. A scanner has axes of its own, from the phantom check.
    pulse = client.design_pulse(
        positioned_b1, b0_hz=head.b0_hz, b1_unit="nT/V", flip_angle_deg=8, pulse_ms=1, gradient_axes="RAS"
    )
    fit = client.fit_t1rho(knee.images, knee.tsl_ms, labels=knee.labels, with_images=True)

print(f"CoV {shim.overall_baseline.cov:.3f} -> {shim.overall.cov:.3f}")
print(f"NRMSE {pulse.overall_baseline.nrmse:.3f} -> {pulse.overall.nrmse:.3f}")
for region in fit.regions:
    print(f"Region {region.label}: {region.maps.t1rho_ms.median:.1f} ms")
for warning in shim.warnings + pulse.warnings + fit.warnings:
    print("Warning:", warning)

shim.save("shim.txt")
shim.plot().savefig("shim.png")
pulse.save("pulse.seq")
fit.save("t1rho.html")
