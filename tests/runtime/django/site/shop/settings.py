import json
import os

SECRET_KEY = "for tests only"
INSTALLED_APPS = ["shop"]
DATABASES = {"default": json.loads(os.environ["SHOP_DATABASE"])}
DATABASES |= json.loads(os.environ.get("SHOP_OTHER_DATABASES", "{}"))
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = False  # Django then makes psycopg return times without a zone.

if "SHOP_WITHOUT_THE_APP" not in os.environ:
    INSTALLED_APPS += ["scans", "jobshape.django"]
    JOBSHAPE_APP = "shop.jobs:app"
