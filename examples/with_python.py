"""Does both jobs on simulated data, on a running service. Leaves shim.txt, shim.png and t1rho.html.

python with_python.py http://localhost:8000
"""

import sys

import scanside
from scanside import samples

head, knee = samples.head(), samples.knee()

with scanside.Client(sys.argv[1]) as client:
    shim = client.design_shim(head.b1, head.mask, mode="slice")
    fit = client.fit_t1rho(knee.images, knee.tsl_ms, labels=knee.labels, with_images=True)

print(f"CoV {shim.overall_baseline.cov:.3f} -> {shim.overall.cov:.3f}")
for region in fit.regions:
    print(f"Region {region.label}: {region.maps.t1rho_ms.median:.1f} ms")
for warning in shim.warnings + fit.warnings:
    print("Warning:", warning)

shim.save("shim.txt")
shim.plot().savefig("shim.png")
fit.save("t1rho.html")
