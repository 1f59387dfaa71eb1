import json
import os

SECRET_KEY = "for tests only"
INSTALLED_APPS = ["shop"]
DATABASES = {"default": json.loads(os.environ["SHOP_DATABASE"])}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = False  # Django then makes psycopg return times without a zone.
