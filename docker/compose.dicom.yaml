# The DICOM node. It reads site/site.toml, whose spool must be "/var/lib/scanside/spool".
services:
  scanside:
    environment:
      SCANSIDE_SITE: /etc/scanside/site.toml
    ports:
      - 11112:11112
    volumes:
      - ./site:/etc/scanside:ro
      # A volume of its own, because Prometheus can read the other, and this one holds patients' images.
      - spool:/var/lib/scanside/spool

volumes:
  spool:
